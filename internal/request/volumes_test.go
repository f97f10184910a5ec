package request_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestAVolumesPathIsMadeAbsoluteOrRefused(t *testing.T) {
	for given, want := range map[string]string{
		"data": "/workspace/data", "./a//b/": "/workspace/a/b", "~/.cache": "/home/sandbox/.cache", "/mnt/data": "/mnt/data",
		"/data": "/data", "/usrdata": "/usrdata", "/home/user/data": "/home/user/data",
	} {
		r, err := read(fmt.Sprintf(`{"volumes":[{"name":"v","path":%q}]}`, given))
		if err != nil || r.Volumes[0].Path != want {
			t.Errorf("%s: got %v, %v", given, r, err)
		}
	}
	for fields, want := range map[string]string{
		`[{"name":"a.b","path":"a"}]`:                                            "volumes[0].name must be",
		`[{"name":"v"}]`:                                                         "volumes[0].path is empty",
		`[{"name":"v","path":"."}]`:                                              "cannot replace",
		`[{"name":"v","path":"~"}]`:                                              "cannot replace",
		`[{"name":"v","path":"/"}]`:                                              "cannot replace",
		`[{"name":"v","path":"../etc"}]`:                                         `".."`,
		`[{"name":"v","path":"a\nb"}]`:                                           "control character",
		`[{"name":"v","path":"//proc/1"}]`:                                       "/proc is the system's",
		`[{"name":"v","path":"a"},{"name":"v","path":"b"}]`:                      "attached twice",
		`[{"name":"v","path":"a/b"},{"name":"w","path":"/workspace/a"}]`:         "overlaps",
		`[{"name":"v","path":"a"}],"files":[{"path":"a/b","text":""}]`:           "without `write`",
		`[{"name":"v","path":"a"}],"repo":{"url":"https://git.example.com/a/b"}`: "in the repository",
	} {
		if _, err := read(`{"volumes":` + fields + `}`); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}
