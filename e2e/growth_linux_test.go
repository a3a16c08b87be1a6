package e2e

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"

	"quoll/schemas/plan"
)

// usageSample is what the soak's first VM, and its user's state, hold at one time.
type usageSample struct {
	Operations, MemoryMiB, Descriptors, DiskMiB int
	// ExecRatio is how long a command takes there, over how long it takes in a VM that has just started.
	ExecRatio float64
}

func (s *soak) sampleUsage() {
	r := usageSample{Operations: len(s.history)}
	for role, pid := range s.state(s.vms[0]).Processes {
		var kibibytes int
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		_, _ = fmt.Sscan(rest, &kibibytes)
		if role != plan.Hypervisor {
			r.MemoryMiB += kibibytes >> 10
		}
		if info, err := os.Stat(fmt.Sprintf("/proc/%d/fd", pid)); err == nil {
			r.Descriptors += int(info.Size())
		}
	}
	// The journals are left out, since they are meant to grow, up to their own bound.
	r.DiskMiB = int(s.parseInt(strings.Fields(s.succeed(s.program("du", "-sm", ".local/share/quoll")))[0]))
	if *soakFor >= time.Minute {
		r.ExecRatio = s.execRatio()
	}
	s.Logf("%+v", r)
	s.samples = append(s.samples, r)
}

func (s *soak) execRatio() float64 {
	s.must("create", "young", "--cpus", "1", "--memory", "256M")
	defer s.must("rm", "-f", "young")
	s.must("start", "young")
	var ratios []float64
	for range 21 {
		var took [2]time.Duration
		for i, name := range []string{s.vms[0].name, "young"} {
			began := time.Now()
			s.must("exec", "-n", name, "true")
			took[i] = time.Since(began)
		}
		ratios = append(ratios, float64(took[0])/float64(took[1]))
	}
	slices.Sort(ratios)
	return math.Round(100*ratios[len(ratios)/2]) / 100
}

// checkGrowth compares the least of the last samples with the most of those before the middle. Time is only
// reported. A short soak has not warmed up, and is not judged.
func (s *soak) checkGrowth() {
	if *soakFor < 5*time.Minute || s.Failed() {
		return
	}
	for name, limit := range map[string]struct {
		of    func(usageSample) int
		slack int
	}{
		"memory":      {func(r usageSample) int { return r.MemoryMiB }, 8},
		"descriptors": {func(r usageSample) int { return r.Descriptors }, 4},
		"disk":        {func(r usageSample) int { return r.DiskMiB }, 128},
	} {
		var values []int
		for _, r := range s.samples {
			values = append(values, limit.of(r))
		}
		assert.LessOrEqual(s, slices.Min(values[len(values)-3:]), slices.Max(values[:len(values)/2])+limit.slack,
			"growth in %s: %v", name, values)
	}
}
