// Package reclaim drops the page cache of a guest that has gone idle. The balloon then reports those pages as free, and
// the host takes them back. The host's own cache usually has the same files. It trusts the kernel.
package reclaim

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The guest is idle once it has used less than busyShare of one CPU in each of idleChecks intervals.
	interval   = 15 * time.Second
	idleChecks = 2
	busyShare  = 0.1

	// worthDropping is how much the cache must have grown since it was last dropped.
	worthDropping = 32 << 20

	// ticksPerSecond is the unit of /proc/stat.
	ticksPerSecond = 100

	// reportingOrder has free runs of 64 KiB reported. By default only those of 2 MiB are, which are rare after a
	// while.
	reportingOrder = "4"
)

// Run returns only if the host takes no memory back. Whatever it cannot read or write only leaves the cache where it
// is.
func Run() {
	var w watch
	for {
		time.Sleep(interval)
		if !isReporting() {
			return
		}
		if w.isTimeToDrop(busyTicks(), cachedBytes()) {
			drop()
			w.kept = cachedBytes()
		}
	}
}

// A watch decides when to drop the cache.
type watch struct {
	lastBusy uint64
	idleFor  int

	// kept is the least that the cache has had since it was last dropped. Programs that run have that much mapped.
	kept uint64
}

func (w *watch) isTimeToDrop(busy, cached uint64) bool {
	w.idleFor++
	if float64(busy-w.lastBusy) >= busyShare*ticksPerSecond*interval.Seconds() {
		w.idleFor = 0
	}
	w.lastBusy = busy
	w.kept = min(w.kept, cached)
	return w.idleFor >= idleChecks && cached >= w.kept+worthDropping
}

// isReporting reports whether the balloon has agreed on VIRTIO_BALLOON_F_REPORTING.
func isReporting() bool {
	const bit = 5
	paths, _ := filepath.Glob("/sys/bus/virtio/drivers/virtio_balloon/virtio*/features") // The pattern is sound.
	return slices.ContainsFunc(paths, func(path string) bool {
		features, _ := os.ReadFile(path)
		return len(features) > bit && features[bit] == '1'
	})
}

func drop() {
	_ = os.WriteFile("/sys/module/page_reporting/parameters/page_reporting_order", []byte(reportingOrder), 0)
	unix.Sync() // Only clean pages can go.

	// Names and inodes stay, since to find those again in a share takes long.
	_ = os.WriteFile("/proc/sys/vm/drop_caches", []byte("1"), 0)
}

// busyTicks counts all but idle time and the wait for disks, on all CPUs.
func busyTicks() uint64 {
	text, _ := os.ReadFile("/proc/stat")
	var user, nice, system, idle, waiting, interrupts, softInterrupts uint64
	_, _ = fmt.Sscanf(string(text), "cpu %d %d %d %d %d %d %d",
		&user, &nice, &system, &idle, &waiting, &interrupts, &softInterrupts)
	return user + nice + system + interrupts + softInterrupts
}

// cachedBytes leaves out tmpfs, which cannot be dropped.
func cachedBytes() uint64 {
	text, _ := os.ReadFile("/proc/meminfo")
	var total uint64
	for line := range strings.Lines(string(text)) {
		var name string
		var kibibytes uint64
		_, _ = fmt.Sscan(line, &name, &kibibytes)
		if name == "Active(file):" || name == "Inactive(file):" {
			total += kibibytes << 10
		}
	}
	return total
}
