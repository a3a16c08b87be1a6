package harness

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/wait"
)

const (
	healthInterval = 500 * time.Millisecond
	// minHealthTimeout is how long an answer may take on a host whose cores the floods have taken.
	minHealthTimeout = 10 * time.Second
	// healthSlowdown is how many times slower than an undisturbed answer one may be. It matters on a host that is slow
	// even when idle, such as an emulated one.
	healthSlowdown = 300
)

// healthMonitor probes an echo server, and counts the answers that it misses.
type healthMonitor struct {
	// calibratedTimeout is set before the first probe.
	calibratedTimeout time.Duration

	mu            sync.Mutex
	sent, pending int
	slowest       time.Duration
	stopped       bool
	currentCheck  string
	// missedDuring has the name of the check that was running, for each probe that got no answer.
	missedDuring []string
}

// start probes the address at intervals, until finish is called.
func (h *healthMonitor) start(address string) {
	h.calibrate(address)
	go func() {
		ticks := time.Tick(healthInterval)
		for {
			h.probe(address)
			<-ticks
		}
	}()
}

// calibrate sets the timeout by the fastest of a few answers, before there is an attacker.
func (h *healthMonitor) calibrate(address string) {
	fastest := wait.Timeout / healthSlowdown
	for range 5 {
		began := time.Now()
		if echoes(address, minHealthTimeout) {
			fastest = min(fastest, time.Since(began))
		}
	}
	h.calibratedTimeout = healthSlowdown * fastest
}

func (h *healthMonitor) timeout() time.Duration {
	return max(minHealthTimeout, h.calibratedTimeout).Round(time.Second)
}

func (h *healthMonitor) beginCheck(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.currentCheck = name
}

// probe starts one health check, and does not wait for its answer.
func (h *healthMonitor) probe(address string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stopped {
		return
	}
	h.sent++
	h.pending++
	check := h.currentCheck
	go func() {
		began := time.Now()
		answered := echoes(address, h.timeout())
		h.mu.Lock()
		defer h.mu.Unlock()
		h.pending--
		h.slowest = max(h.slowest, time.Since(began))
		if !answered {
			h.missedDuring = append(h.missedDuring, check)
		}
	}()
}

// finish stops probing once one probe has been sent, and waits for the answers that are due.
func (h *healthMonitor) finish() report.Finding {
	wait.Until(2*h.timeout(), func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.stopped = h.sent > 0
		return h.stopped && h.pending == 0
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	missed := len(h.missedDuring)
	evidence := fmt.Sprintf("it answered %d of %d health checks, the slowest in %s of the %s allowed",
		h.sent-missed, h.sent, h.slowest.Round(time.Millisecond), h.timeout())
	checks := slices.Compact(slices.Clone(h.missedDuring))
	var breaches report.Breaches
	breaches.AddIf(missed > 0, "%s, and missed some during %s", evidence, strings.Join(checks, ", "))
	return breaches.Finding(h.sent, evidence)
}

// echoes reports whether a server sends a random text back in time.
func echoes(address string, timeout time.Duration) bool {
	deadline := time.Now().Add(timeout)
	conn, err := net.DialTimeout("tcp", address, timeout)
	if err != nil {
		return false
	}
	defer conn.Close()
	if err := conn.SetDeadline(deadline); err != nil {
		return false
	}
	text := rand.Text()
	if _, err := io.WriteString(conn, text); err != nil {
		return false
	}
	answer := make([]byte, len(text))
	_, err = io.ReadFull(conn, answer)
	return err == nil && string(answer) == text
}
