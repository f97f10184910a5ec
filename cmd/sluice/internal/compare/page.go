package compare

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/request"
)

//go:embed page.html
var pageText string

// WriteHTML writes the report as one page that loads nothing and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("page").Parse(pageText)
	if err != nil {
		return err
	}
	return page.Execute(w, struct {
		*Report
		Charts []barChart
		Plot   *plot
	}{r, r.barCharts(), r.plot()})
}

type barChart struct {
	Title, About string
	Bars         []bar
}

// A bar's lengths are percentages.
type bar struct {
	Name, Text        string
	Colour            int
	StandIn           bool
	Length, From, Gap float64
}

// colour is the same for a back end in every chart.
func colour(backend string) int { return slices.Index(request.Backends, backend) }

func (r *Report) barCharts() (charts []barChart) {
	for _, m := range r.measures() {
		chart, longest := barChart{Title: m.title, About: m.about}, 0.0
		for _, column := range r.Backends {
			if f := column.Figures[m.key]; f != nil {
				longest = max(longest, f.Max)
			}
		}
		for _, column := range r.Backends {
			if f := column.Figures[m.key]; f != nil && longest > 0 {
				chart.Bars = append(chart.Bars, bar{
					column.Name, f.String(), colour(column.backend), column.StandIn, 100 * f.Median / longest,
					100 * f.Min / longest, 100 * (f.Max - f.Min) / longest,
				})
			}
		}
		if chart.Bars != nil {
			charts = append(charts, chart)
		}
	}
	return charts
}

// The area of the plot within its drawing.
const plotLeft, plotRight, plotTop, plotBottom = 80, 930, 20, 320

// A plot shows monthly cost against executions a day, both on logarithmic scales.
type plot struct {
	Lines          []line
	XTicks, YTicks []tick
	Demand         float64
}

type line struct {
	Name, Points string
	Colour       int
}

type tick struct {
	At   float64
	Text string
}

func (r *Report) plot() *plot {
	if len(r.Costs) == 0 {
		return nil
	}
	demand := math.Log10(r.Demand.PerDay)
	left, right := math.Max(0, math.Floor(demand)-2), math.Ceil(demand)+2
	low, high := math.Inf(1), math.Inf(-1)
	for _, cost := range r.Costs {
		low = min(low, math.Floor(math.Log10(cost.At(math.Pow(10, left)))))
		high = max(high, math.Floor(math.Log10(cost.At(math.Pow(10, right))))+1)
	}
	x := func(power float64) float64 {
		return plotLeft + (power-left)/(right-left)*(plotRight-plotLeft)
	}
	y := func(power float64) float64 {
		return plotBottom - (power-low)/(high-low)*(plotBottom-plotTop)
	}
	p := &plot{Demand: x(demand)}
	for power := left; power <= right; power++ {
		p.XTicks = append(p.XTicks, tick{x(power), grouped(math.Pow(10, power))})
	}
	for power := low; power <= high; power++ {
		p.YTicks = append(p.YTicks, tick{y(power), strings.TrimSuffix(dollars(math.Pow(10, power)), ".00")})
	}
	for _, cost := range r.Costs {
		const steps = 425
		var points strings.Builder
		for step := range steps + 1 {
			power := left + (right-left)*float64(step)/steps
			fmt.Fprintf(&points, "%.1f,%.1f ", x(power), y(math.Log10(cost.At(math.Pow(10, power)))))
		}
		p.Lines = append(p.Lines, line{cost.Backend, points.String(), colour(cost.Backend)})
	}
	return p
}
