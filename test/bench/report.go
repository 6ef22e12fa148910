package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"
)

type report struct {
	Started time.Time `json:"started"`
	Args    []string  `json:"args"`
	CPUs    int       `json:"cpus"`
	Rows    []row     `json:"rows"`
	Windows []*window `json:"windows"`
	// Error says why the run ended early.
	Error string `json:"error,omitempty"`
}

// row is one figure. Its target is the most that it may be at the default sizes.
type row struct {
	Measure string    `json:"measure"`
	Value   float64   `json:"value"`
	Unit    string    `json:"unit,omitempty"`
	Target  *float64  `json:"target,omitempty"`
	Met     *bool     `json:"met,omitempty"`
	Samples []float64 `json:"samples,omitempty"`
}

const noTarget = -1

func newReport(args []string) *report {
	return &report{Started: time.Now(), Args: args, CPUs: runtime.NumCPU()}
}

func (b *bench) row(measure string, value float64, unit string, target float64, samples ...float64) {
	r := row{Measure: measure, Value: value, Unit: unit, Samples: samples}
	if target != noTarget {
		r.Target, r.Met = &target, new(value <= target)
	}
	if b.ok() {
		b.report.Rows = append(b.report.Rows, r)
	}
}

func (b *bench) medianRow(measure string, seconds []float64, target float64) {
	b.row(fmt.Sprintf("%s (median of %d)", measure, len(seconds)), median(seconds), "s", target, seconds...)
}

func (b *bench) p90Row(measure string, seconds []float64, target float64) {
	b.row(fmt.Sprintf("%s (p90 of %d)", measure, len(seconds)), percentile(seconds, 90), "s", target, seconds...)
}

func (b *bench) memoryRow(role string, target float64) {
	if b.usage(); b.peakMB[role] > 0 {
		b.row("Peak memory, "+role, b.peakMB[role], "MB", target)
	} else {
		b.logf("Not measured: the memory of the %s, whose process is not known", role)
	}
}

// percentile is by nearest rank, so it is always one of the samples.
func percentile(samples []float64, p int) float64 {
	if len(samples) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(samples))[(len(samples)*p+99)/100-1]
}

func median(samples []float64) float64 {
	if len(samples) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func per(n, pairs int) float64 { return float64(n) / float64(pairs) }

func figure(value float64, unit string) string {
	if value < 100 {
		return strconv.FormatFloat(value, 'g', 3, 64) + " " + unit
	}
	return strconv.FormatFloat(math.Round(value), 'f', 0, 64) + " " + unit
}

func (r *report) print(out io.Writer, breakdown bool) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	if breakdown {
		for _, w := range r.Windows {
			fmt.Fprintf(table, "\n%s\n", w.Name)
			list := func(what string, counts map[string]int) {
				for _, key := range slices.Sorted(maps.Keys(counts)) {
					fmt.Fprintf(table, "  %s\t%d\t%s\n", what, counts[key], key)
				}
			}
			list("hub", w.Hub.Charged)
			list("members", w.Members.Charged)
			list("hub, left out", w.Hub.LeftOut)
			list("members, left out", w.Members.LeftOut)
			list("hub bytes", w.HubBytes)
		}
	}

	fmt.Fprint(table, "\n\t\tRequests (writes)\t\tCPU seconds\t\t\t\t\t\t\tPeak MB\t\nWindow\tSeconds\thub\tmembers")
	cpu := []string{roleHubAgent, roleMemberAgent, roleHubAPI, roleMemberAPI, roleEtcd, roleControllers, roleBench}
	for _, role := range slices.Concat(cpu, cpu[:2]) {
		fmt.Fprint(table, "\t", role)
	}
	for _, w := range r.Windows {
		fmt.Fprintf(table, "\n%s\t%.2f\t%d (%d)\t%d (%d)", w.Name, w.Seconds, w.Hub.Total, w.Hub.Writes, w.Members.Total, w.Members.Writes)
		cells := func(values map[string]float64, roles []string) {
			for _, role := range roles {
				if value, known := values[role]; known {
					fmt.Fprintf(table, "\t%.1f", value)
				} else {
					fmt.Fprint(table, "\t-")
				}
			}
		}
		cells(w.CPUSeconds, cpu)
		cells(w.PeakMB, cpu[:2])
	}

	fmt.Fprint(table, "\n\nMeasure\tMeasured\tTarget\t\n")
	for _, row := range r.Rows {
		target, verdict := "", ""
		if row.Target != nil {
			if target, verdict = figure(*row.Target, row.Unit), "MISSED"; *row.Met {
				verdict = "met"
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", row.Measure, figure(row.Value, row.Unit), target, verdict)
	}
}

func (r *report) write(path string) error {
	encoded, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, append(encoded, '\n'), 0o644)
}
