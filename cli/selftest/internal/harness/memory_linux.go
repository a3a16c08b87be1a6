package harness

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"quoll/cli/selftest/internal/procfs"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

// MemoryGauge records the peak resident memory of a VM's supervisor and four daemons. Its zero value is ready to use.
type MemoryGauge struct {
	mu sync.Mutex
	// peakKiB has the most that each role has held, in any VM and at any time.
	peakKiB map[string]int
	samples int
}

// Sample reads the kernel's own high-water marks for a VM's processes, so it misses no moment between samples.
func (g *MemoryGauge) Sample(vm *VM) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.peakKiB == nil {
		g.peakKiB = map[string]int{}
	}
	g.samples++
	for _, process := range procfs.Descendants(vm.PID()) {
		role := strings.TrimPrefix(process.Name, "quoll-")
		if role != plan.Hypervisor && slices.Contains(spawn.Roles, role) {
			g.peakKiB[role] = max(g.peakKiB[role], residentKiB(process.PID))
		}
	}
}

func residentKiB(pid int) int {
	status := procfs.Read(pid, "status")
	if procfs.StatusField(status, "RssShmem") > 0 {
		// The high-water mark would count the guest's RAM, which vmmd maps but does not own.
		return procfs.StatusField(status, "RssAnon") + procfs.StatusField(status, "RssFile")
	}
	return procfs.StatusField(status, "VmHWM")
}

// Samples returns how many samples have been taken.
func (g *MemoryGauge) Samples() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.samples
}

// PeakMiB returns the peak of one role.
func (g *MemoryGauge) PeakMiB(role string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.peakKiB[role] >> 10
}

// TotalMiB returns the sum of the peaks, and a text that lists them.
func (g *MemoryGauge) TotalMiB() (total int, breakdown string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	totalKiB := 0
	var parts []string
	for _, role := range slices.Sorted(maps.Keys(g.peakKiB)) {
		totalKiB += g.peakKiB[role]
		parts = append(parts, fmt.Sprint(role, " ", g.peakKiB[role]>>10))
	}
	return totalKiB >> 10, strings.Join(parts, ", ")
}
