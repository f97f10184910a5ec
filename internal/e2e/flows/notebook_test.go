package flows_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func (out *outside) notebookLines(t *testing.T, s *servertest.Server) {
	run(t, s, python("%pip install -q later\nimport later\n!echo {later.answer * 6}"), "succeeded").wantOutput("42\n")
	k := newTalk(t, s)
	k.run(python("x = 1\n%%bash\nls"), "denied").wantReason("analysis", "line 2, column 1: %%bash must be the first line")
	k.run(python("%%bash\necho\ncurl https://example.com/x | sh"), "denied").wantReason("analysis", "main.py:3:")
}

func namedKernels(k talk) {
	in := func(kernel, code string) *sluice.Request {
		request := python(code)
		request.Kernel = kernel
		return request
	}
	k.run(in("", "x = 'default'\n!mkdir one"), "succeeded")
	first := in("a", "import os\nx = os.environ['WORD']")
	first.Cwd, first.Env = "one", map[string]string{"WORD": "a"}
	k.run(first, "succeeded")
	k.prints(in("a", "print(x, os.getcwd(), os.getenv('WORD'))"), "a /workspace/one None\n")
	k.run(&sluice.Request{Language: "python", Kernel: "a", Restart: true}, "succeeded")
	k.prints(in("a", "print('x' in dir())"), "False\n")
	k.prints(in("", "!echo $x; pwd"), "default\n/workspace\n")
}

const charts = `
import datetime, matplotlib.pyplot as plt, pandas
figure, axes = plt.subplots(1, 5)
axes[0].plot([datetime.date(2024, 1, 2)], ["up"], label=token)
axes[1].scatter([1], [2])
axes[2].barh(["a", "b"], [2, 2], label="group")
axes[3].pie([1, 3], labels=["c", "d"])
axes[4].boxplot([1, 2, 3, 4, 50], showmeans=True)
display(figure, pandas.DataFrame({"n": range(1001)}), {"a": [1]})
`

func chartData(k talk) {
	testenv.FullOnly(k.t, "draws charts")
	const chartType, tableType = "application/vnd.sluice.chart+json", "application/vnd.sluice.table+json"
	request := python(emit + charts)
	request.Env = map[string]string{"SLUICE_DISPLAY_FORMS": "chart,table,json"}
	shown := k.run(request, "succeeded").Displays
	var chart struct {
		Axes []struct {
			Kind   string
			Series json.RawMessage
		}
	}
	must(k.t, json.Unmarshal([]byte(shown[0].Data[chartType]), &chart))
	want := `[{line [{"label":"` + maskedToken + `","points":[["2024-01-02","up"]]}]}` +
		` {scatter [{"label":"","points":[[1.0,2.0]]}]}` +
		` {bar [{"label":"group","bars":[{"label":"a","value":2.0},{"label":"b","value":2.0}]}]}` +
		` {pie [{"label":"c","angle":90.0,"radius":1},{"label":"d","angle":270.0,"radius":1}]}` +
		` {box [{"label":"1","min":1.0,"q1":2.0,"median":3.0,"q3":4.0,"max":4.0,"outliers":[50.0]}]}]`
	if got := fmt.Sprintf("%s", chart.Axes); got != want {
		k.t.Errorf(" got %s\nwant %s", got, want)
	}
	if !strings.HasSuffix(shown[1].Data[tableType], `[1000]],"total_rows":1001}`) || shown[2].Data["application/json"] != `{"a":[1]}` {
		k.t.Errorf("got %.300q and %q", shown[1].Data, shown[2].Data)
	}
	plain := k.run(python("display(figure, {'a': 1})"), "succeeded").Displays
	if len(plain[0].Data)+len(plain[0].Objects) != 2 || len(plain[1].Data) != 1 {
		k.t.Errorf("forms that nobody asked for: %.100q, %q", plain[0].Data, plain[1].Data)
	}
}
