package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var tracedPhase = regexp.MustCompile(`trace: +([\d.]+) ms +(.*)`)

// trace keeps, for printing, the median time at which each phase of a command's start ends. args are those of env.
func (b *bench) trace(title string, args ...string) job {
	return func() error {
		ends := map[string][]float64{}
		var names []string
		for range b.rounds {
			output, err := b.command("env", append([]string{"QUOLL_TRACE=1"}, args...)...).CombinedOutput()
			if err != nil {
				return fmt.Errorf("%s: %w\n%s", title, err, output)
			}
			for _, found := range tracedPhase.FindAllStringSubmatch(string(output), -1) {
				name := found[2]
				if ends[name] == nil {
					names = append(names, name)
				}
				end, _ := strconv.ParseFloat(found[1], 64) // It is quoll's own number.
				ends[name] = append(ends[name], end)
			}
		}
		slices.SortStableFunc(names, func(x, y string) int { return cmp.Compare(median(ends[x]), median(ends[y])) })
		var text strings.Builder
		fmt.Fprintf(&text, "\nWhen each phase of %s ends:\n", title)
		for _, name := range names {
			fmt.Fprintf(&text, "%8.0f ms  %s\n", median(ends[name]), name)
		}
		b.traces = append(b.traces, text.String())
		return nil
	}
}
