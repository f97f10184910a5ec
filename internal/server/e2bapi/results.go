package e2bapi

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"strings"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// How a cell asks its kernel for the forms that the SDKs expect.
const (
	formsVariable = "SLUICE_DISPLAY_FORMS"
	wantedForms   = "chart,table,json,error,saved"
	tableType     = "application/vnd.sluice.table+json"
	chartType     = "application/vnd.sluice.chart+json"
)

// fields gives the field of an SDK's result that holds each media type.
var fields = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex", "image/svg+xml": "svg",
	"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf", "application/javascript": "javascript",
}

// resultOf returns a display as a line of a cell's reply.
func (c *caller) resultOf(ctx context.Context, display *sluicev1.Display) (map[string]any, error) {
	forms := map[string]string{}
	maps.Copy(forms, display.Data)
	for mediaType := range display.Objects {
		var content bytes.Buffer
		if err := c.Client.WriteDisplay(ctx, display, mediaType, &content); err != nil {
			return nil, err
		}
		forms[mediaType] = content.String()
		if !sluicev1.IsText(mediaType) {
			forms[mediaType] = base64.StdEncoding.EncodeToString(content.Bytes())
		}
	}
	return resultLine(display, forms), nil
}

// resultLine puts each form where the SDKs look for it. One that a mask has made invalid JSON stays text, among the extras.
func resultLine(display *sluicev1.Display, forms map[string]string) map[string]any {
	line, extra := map[string]any{"type": "result", "is_main_result": display.Main}, map[string]any{}
	for mediaType, content := range forms {
		var t table
		var f figure
		switch {
		case mediaType == "text/plain":
			line["text"] = unquoted(content)
		case fields[mediaType] != "":
			line[fields[mediaType]] = content
		case mediaType == tableType && json.Unmarshal([]byte(content), &t) == nil:
			line["data"] = t.byColumn()
		case mediaType == chartType && json.Unmarshal([]byte(content), &f) == nil:
			line["chart"] = f.chart()
		case mediaType == "application/json" && json.Valid([]byte(content)):
			line["json"] = json.RawMessage(content)
		case strings.HasSuffix(mediaType, "+json") && json.Valid([]byte(content)):
			extra[mediaType] = json.RawMessage(content)
		default:
			extra[mediaType] = content
		}
	}
	if len(display.Withheld) > 0 {
		extra["sluice/withheld"] = display.Withheld
	}
	if len(extra) > 0 {
		line["extra"] = extra
	}
	return line
}

// unquoted drops the quotes of a string's representation, as programs written for E2B expect.
func unquoted(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
		return text[1:last]
	}
	return text
}

type table struct {
	Columns []any               `json:"columns"`
	Rows    [][]json.RawMessage `json:"data"`
}

// byColumn returns an object that has the values of each column, in the table's own order.
func (t table) byColumn() json.RawMessage {
	values := make([][]json.RawMessage, len(t.Columns))
	for _, row := range t.Rows {
		for i := range min(len(row), len(values)) {
			values[i] = append(values[i], row[i])
		}
	}
	var members []string
	for i, name := range t.Columns {
		members = append(members, asJSON(fmt.Sprint(name))+":"+asJSON(list(values[i])))
	}
	return json.RawMessage("{" + strings.Join(members, ",") + "}")
}

// A figure is what a kernel has read from a chart. Its numbers stay as they were written, so that 1.0 is still a float in Python.
type figure struct {
	Title string `json:"title"`
	Axes  []plot `json:"axes"`
}

type plot struct {
	Kind       string   `json:"kind"`
	Title      string   `json:"title"`
	Horizontal bool     `json:"horizontal"`
	X          axis     `json:"x"`
	Y          axis     `json:"y"`
	Series     []series `json:"series"`
}

type axis struct {
	Label      string            `json:"label"`
	Scale      string            `json:"scale"`
	Ticks      []json.RawMessage `json:"ticks"`
	TickLabels []string          `json:"tick_labels"`
}

// A series has the fields of its plot's kind.
type series struct {
	Label  string            `json:"label"`
	Points []json.RawMessage `json:"points"`
	Bars   []struct {
		Label string          `json:"label"`
		Value json.RawMessage `json:"value"`
	} `json:"bars"`
	Angle                            float64
	Radius, Min, Q1, Median, Q3, Max json.RawMessage
	Outliers                         []json.RawMessage
}

type object = map[string]any

func (f figure) chart() object {
	if len(f.Axes) == 1 {
		return f.Axes[0].chart()
	}
	elements := []object{}
	for _, p := range f.Axes {
		elements = append(elements, p.chart())
	}
	return object{"type": "superchart", "title": orNull(f.Title), "elements": elements}
}

func (p plot) chart() object {
	chart, elements := object{"type": p.Kind, "title": orNull(p.Title)}, []object{}
	if p.Horizontal { // The SDKs have the categories on x, however they are drawn.
		p.X, p.Y = p.Y, p.X
	}
	for i, s := range p.Series {
		elements = append(elements, s.elements(p.Kind, i)...)
	}
	chart["elements"] = elements
	switch p.Kind {
	case "pie":
		return chart
	case "box":
		chart["type"] = "box_and_whisker"
	case "line", "scatter", "bar":
	default:
		chart["type"] = "unknown"
		return chart
	}
	for name, a := range map[string]axis{"x": p.X, "y": p.Y} {
		chart[name+"_label"], chart[name+"_unit"] = orNull(a.Label), orNull(unitOf(a.Label))
		if p.Kind == "line" || p.Kind == "scatter" {
			chart[name+"_scale"], chart[name+"_ticks"], chart[name+"_tick_labels"] = a.Scale, list(a.Ticks), list(a.TickLabels)
		}
	}
	return chart
}

// elements returns what the nth series adds to a chart of a kind.
func (s series) elements(kind string, n int) (elements []object) {
	labelOr := func(noun string) string {
		if s.Label == "" {
			return fmt.Sprintf("%s %d", noun, n)
		}
		return s.Label
	}
	switch kind {
	case "line":
		return []object{{"label": labelOr("Line"), "points": list(s.Points)}}
	case "scatter":
		return []object{{"label": labelOr("Group"), "points": list(s.Points)}}
	case "pie":
		angle := math.Round(s.Angle*1e4) / 1e4 // Matplotlib works it out in single precision.
		return []object{{"label": s.Label, "angle": angle, "radius": s.Radius}}
	case "box":
		return []object{{
			"label": s.Label, "min": s.Min, "first_quartile": s.Q1, "median": s.Median, "third_quartile": s.Q3, "max": s.Max,
			"outliers": list(s.Outliers),
		}}
	}
	for _, bar := range s.Bars {
		elements = append(elements, object{"label": bar.Label, "value": bar.Value, "group": labelOr("Group")})
	}
	return elements
}

var unitForm = regexp.MustCompile(` \(([^)]*)\)|\[([^\]]*)\]`)

// unitOf returns the unit in a label such as "Time (s)" or "Time [s]", or "".
func unitOf(label string) string {
	if match := unitForm.FindStringSubmatch(label); match != nil {
		return match[1] + match[2]
	}
	return ""
}

func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// list makes a nil slice an empty list in JSON.
func list[T any](items []T) []T { return append([]T{}, items...) }
