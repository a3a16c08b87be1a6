package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// measure is one round's cost of some work. Less is better.
type measure func() (float64, error)

// timed measures seconds. What comes before the work is not timed.
func timed(work job, before ...job) measure {
	return func() (float64, error) {
		if err := sequence(before...)(); err != nil {
			return 0, err
		}
		start := time.Now()
		err := work()
		return time.Since(start).Seconds(), err
	}
}

// side is Quoll or one of its peers, with its way to do the work.
type side struct {
	name string
	measure
}

// comparison is work that Quoll and its peers do in turns.
type comparison struct {
	work, unit string
	ours       measure
	peers      []side
	// target, if set, is the most that Quoll may cost, over the best of the peers.
	target float64
	// beside are measured too, but are no part of the target.
	beside []side
}

// row is Quoll's cost over one peer's.
type row struct {
	work, peer, unit string
	ours, theirs     []float64
	target           float64
	note             string
}

func (r row) ratios() (ratios []float64) {
	for i := range r.ours {
		ratios = append(ratios, r.ours[i]/r.theirs[i])
	}
	return ratios
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// compare runs each comparison, and adds a row for each of its peers.
func (b *bench) compare(contests ...comparison) error {
	for _, c := range contests {
		sides := slices.Concat([]side{{"Quoll", c.ours}}, c.peers, c.beside)
		costs := make([][]float64, len(sides))
		for range b.rounds {
			for i, s := range sides {
				cost, err := s.measure()
				if err != nil {
					return fmt.Errorf("%s, %s: %w", c.work, s.name, err)
				}
				costs[i] = append(costs[i], cost)
			}
		}
		best := 1
		for i := range c.peers {
			if median(costs[1+i]) < median(costs[best]) {
				best = 1 + i
			}
		}
		for i := 1; i < len(sides); i++ {
			r := row{work: c.work, peer: sides[i].name, unit: cmp.Or(c.unit, "s"), ours: costs[0], theirs: costs[i]}
			if i == best {
				r.target = c.target
			}
			b.rows = append(b.rows, r)
		}
	}
	return nil
}

func (b *bench) print() error {
	fmt.Printf("Medians of %d interleaved rounds. "+
		"A ratio is Quoll's cost over the peer's, so under 1 is in Quoll's favour.\n\n", b.rounds)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tACCEL\tQUOLL\tPEER\t\tRATIO\tSPREAD\tTARGET")
	for _, r := range b.rows {
		if r.ours == nil {
			fmt.Fprintf(table, "%s\t%s\t%s\n", r.work, b.accel, r.note)
			continue
		}
		ratios, target := r.ratios(), ""
		if r.target > 0 {
			verdict := "missed"
			if median(ratios) <= r.target {
				verdict = "met"
			}
			target = fmt.Sprintf("%.2f, %s", r.target, verdict)
		}
		fmt.Fprintf(table, "%s\t%s\t%.3g %s\t%.3g %[4]s\t%[6]s\t%.2f\t%.2f to %.2f\t%s\n",
			r.work, cmp.Or(r.note, b.accel), median(r.ours), r.unit, median(r.theirs), r.peer, median(ratios),
			slices.Min(ratios), slices.Max(ratios), target)
	}
	err := table.Flush()
	fmt.Print(strings.Join(b.traces, ""))
	return err
}
