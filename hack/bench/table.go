package bench

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Row is one figure and its target.
type Row struct {
	Figure, Unit string
	Value        float64
	// Baseline is 0 for a figure that has none. Limit is then the most that Value may be, and otherwise the most
	// that their ratio may be.
	Baseline, Limit float64
}

// Met reports whether the figure is within its limit.
func (r Row) Met() bool {
	if r.Baseline == 0 {
		return r.Value <= r.Limit
	}
	return r.Value/r.Baseline <= r.Limit
}

func (r Row) cells() []string {
	amount := func(value float64) string { return strings.TrimSpace(fmt.Sprintf("%.4g %s", value, r.Unit)) }
	verdict := "MISSED"
	if r.Met() {
		verdict = "met"
	}
	if r.Baseline == 0 {
		return []string{r.Figure, amount(r.Value), "-", "-", amount(r.Limit), verdict}
	}
	return []string{r.Figure, amount(r.Value), amount(r.Baseline), fmt.Sprintf("%.2fx", r.Value/r.Baseline), fmt.Sprintf("%gx", r.Limit), verdict}
}

// Table is the result of a run.
type Table []Row

// Met reports whether every figure is within its limit.
func (t Table) Met() bool { return !slices.ContainsFunc(t, func(r Row) bool { return !r.Met() }) }

func (t Table) String() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "FIGURE\tMEASURED\tBASELINE\tRATIO\tLIMIT\tRESULT")
	for _, row := range t {
		fmt.Fprintln(columns, strings.Join(row.cells(), "\t"))
	}
	_ = columns.Flush() // a Builder takes every write
	return text.String()
}

// percentile is the nearest rank.
func percentile(samples []time.Duration, percent float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(percent*float64(len(samples))/100))-1]
}

func latencyRow(figure string, ours, baseline []time.Duration, percent, limit float64) Row {
	return Row{
		Figure: fmt.Sprintf("%s, p%g", figure, percent), Unit: "ms", Limit: limit,
		Value: percentile(ours, percent).Seconds() * 1000, Baseline: percentile(baseline, percent).Seconds() * 1000,
	}
}
