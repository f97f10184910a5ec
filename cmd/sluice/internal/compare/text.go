package compare

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A measure is one row of figures.
type measure struct{ key, title, about string }

func (r *Report) measures() (all []measure) {
	for _, w := range workloads {
		all = append(all, measure{w.key, w.title, w.about})
	}
	return append(all, measure{
		throughput, fmt.Sprintf("Throughput, %d at once", r.Concurrency),
		"Empty programs finished in a second, with no pool. More is better.",
	})
}

// Matrix returns the figures and features as rows of text, under a row of names.
func (r *Report) Matrix() [][]string {
	var rows [][]string
	add := func(title string, cell func(*Column) string) {
		row := []string{title}
		for _, column := range r.Backends {
			if column.Problem != "" && rows != nil {
				row = append(row, "-")
			} else {
				row = append(row, cell(column))
			}
		}
		rows = append(rows, row)
	}
	yes := map[bool]string{true: "yes", false: "no"}
	add("", func(c *Column) string { return c.Name })
	for _, m := range r.measures() {
		add(m.title, func(c *Column) string { return c.Figures[m.key].String() })
	}
	add("Isolation", func(c *Column) string {
		return map[bool]string{true: "-", false: c.Declared.Isolation}[c.StandIn]
	})
	add("Hosted", func(c *Column) string { return yes[c.Declared.Hosted] })
	add("Region", func(c *Column) string { return cmp.Or(c.Declared.Region, "-") })
	add("Limits", func(c *Column) string {
		return map[bool]string{true: "watchdog", false: "cgroups"}[c.Declared.SoftLimits]
	})
	for _, f := range features {
		add(f.title, func(c *Column) string { return yes[c.Works[f.key]] })
	}
	return rows
}

// String gives the median, and the range if there is one.
func (f *Figure) String() string {
	switch {
	case f == nil:
		return "-"
	case f.Problem != "":
		return "failed"
	case figure(f.Min) == figure(f.Max):
		return figure(f.Median) + " " + f.Unit
	}
	return fmt.Sprintf("%s %s (%s-%s)", figure(f.Median), f.Unit, figure(f.Min), figure(f.Max))
}

// Setting says where and how the figures were measured.
func (r *Report) Setting() string {
	return fmt.Sprintf("Median (and range) of %s runs through all four gates, on %s with %d CPUs, %s.",
		grouped(float64(r.Runs)), r.Machine.Platform, r.Machine.CPUs, r.MeasuredAt.Format("2006-01-02 15:04 UTC"))
}

// Notes says what failed, and which columns measured a stand-in.
func (r *Report) Notes() (notes []string) {
	for _, column := range r.Backends {
		if column.StandIn {
			notes = append(notes,
				fmt.Sprintf("%s: the configuration points at this machine, so these figures say nothing of the provider.", column.Name))
		}
		if column.Problem != "" {
			notes = append(notes, fmt.Sprintf("%s: %s", column.Name, column.Problem))
		}
		for _, m := range r.measures() {
			if f := column.Figures[m.key]; f != nil && f.Problem != "" {
				notes = append(notes, fmt.Sprintf("%s, %s: %s", column.Name, m.title, f.Problem))
			}
		}
	}
	return notes
}

// CostTitle says what the costs are for.
func (r *Report) CostTitle() string {
	return fmt.Sprintf("%s executions a day, each busy for %v s with 1 CPU and 1 GB", grouped(r.Demand.PerDay), r.Demand.Seconds)
}

// CostTable returns the costs as rows of text under a row of headings, or nothing.
func (r *Report) CostTable() (rows [][]string) {
	for _, cost := range r.Costs {
		basis := map[bool]string{true: "prices and measured start-up", false: "prices alone, not measured"}[cost.Measured]
		if cost.Machines > 0 {
			basis = fmt.Sprintf("%s × %s; a machine takes %s a day at %.0f%% busy",
				grouped(cost.Machines), dollars(cost.FixedUSD), grouped(cost.MachinePerDay), 100*r.Demand.Utilization)
		} else if cost.FixedUSD > 0 {
			basis += ", with a fee of " + dollars(cost.FixedUSD)
		}
		rows = append(rows, []string{
			cost.Backend, dollars(cost.MonthlyUSD), dollars(1000 * cost.MonthlyUSD / r.Demand.PerDay / daysAMonth), basis,
		})
	}
	if rows == nil {
		return nil
	}
	return slices.Insert(rows, 0, []string{"", "A month", "Per 1,000", "From"})
}

// CostNotes gives the break-even points, and says how to get those that are missing.
func (r *Report) CostNotes() (notes []string) {
	for _, point := range r.BreakEven {
		only := map[bool]string{false: " With enough work, the provider is cheaper again."}[point.AtScale]
		switch {
		case point.PerDay == nil:
			notes = append(notes, fmt.Sprintf("%s never breaks even with %s: even a full machine costs more.", point.Own, point.Provider))
		case *point.PerDay == 0:
			notes = append(notes, fmt.Sprintf("One machine for %s costs no more than the fee of %s.", point.Own, point.Provider)+only)
		default:
			notes = append(notes,
				fmt.Sprintf("%s breaks even with %s at %s executions a day.", point.Own, point.Provider, grouped(*point.PerDay))+only)
		}
	}
	if notes == nil {
		notes = append(notes, "A break-even point needs a provider's `prices` in the configuration, "+
			"and the cost of a machine for a measured back end, such as --monthly gvisor=70.")
	}
	return notes
}

func figure(value float64) string {
	if value < 9.95 {
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	return grouped(value)
}

func grouped(value float64) string {
	digits := strconv.FormatFloat(math.Round(value), 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func dollars(usd float64) string {
	switch {
	case usd >= 100:
		return "$" + grouped(usd)
	case usd >= 0.1:
		return fmt.Sprintf("$%.2f", usd)
	}
	return fmt.Sprintf("$%.4f", usd)
}
