package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"quoll/schemas/plan"
)

const (
	healthInterval = 500 * time.Millisecond
	// healthPatience is how long an answer may take, on a host whose cores the floods have taken.
	healthPatience = 10 * time.Second
	// On a host that is slow even when idle, such as an emulated one, it may take this many times an undisturbed answer.
	healthFactor = 300
)

// A bystander is a VM that only answers, through a published port.
type bystander struct {
	*vm
	volume     string
	hypervisor int
}

func (l *lab) startBystander() error {
	script := fmt.Sprintf("echo %s | tee /canary >/volume/canary; sync; exec /run/attacker echo {}", l.canary)
	v, err := l.boot("bystander", "bystander", script, "-p", "127.0.0.1:0:7")
	if err != nil {
		return err
	}
	l.bystander = &bystander{vm: v, volume: l.path("state/volumes/bystander/disk.img")}
	state, err := l.inspect(v)
	if err != nil {
		return err
	}
	l.bystander.hypervisor = state.Processes[plan.Hypervisor]
	// Every later VM gets the accelerator that this one came to.
	if l.accel = "kvm"; strings.Contains(readProc(l.bystander.hypervisor, "cmdline"), "\x00tcg") {
		l.accel = "tcg"
	}
	address := fmt.Sprint("127.0.0.1:", state.Ports[0].Host)
	l.health.calibrate(address)
	go func() {
		for ticks := time.Tick(healthInterval); ; <-ticks {
			l.health.ask(address)
		}
	}()
	return nil
}

// disks are its volume, and its own disk, which has no name.
func (b *bystander) disks() []string {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", b.hypervisor))
	return append(slices.DeleteFunc(paths, func(path string) bool {
		target, _ := os.Readlink(path)
		return !strings.Contains(target, "passing.img")
	}), b.volume)
}

// health counts checks and their answers.
type health struct {
	mu                     sync.Mutex
	asked, missed, waiting int
	slowest, patience      time.Duration
	closed                 bool
	// during is the check in hand, and missedDuring are those in which an answer was missed.
	during       string
	missedDuring []string
}

func (h *health) begin(check string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.during = check
}

// answers sends a text that is new, which must come back.
func answers(address string, patience time.Duration) bool {
	began, text := time.Now(), rand.Text()
	answer := make([]byte, len(text))
	if conn, err := net.DialTimeout("tcp", address, patience); err == nil {
		_ = conn.SetDeadline(began.Add(patience))
		_, _ = io.WriteString(conn, text)
		_, _ = io.ReadFull(conn, answer)
		_ = conn.Close()
	}
	return string(answer) == text
}

// calibrate goes by the fastest of a few answers, before there is an attacker.
func (h *health) calibrate(address string) {
	fastest := patience / healthFactor
	for range 5 {
		if began := time.Now(); answers(address, healthPatience) {
			fastest = min(fastest, time.Since(began))
		}
	}
	h.patience = healthFactor * fastest
}

func (h *health) limit() time.Duration { return max(healthPatience, h.patience).Round(time.Second) }

// ask returns at once.
func (h *health) ask(address string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return
	}
	h.asked, h.waiting = h.asked+1, h.waiting+1
	check := h.during
	go func() {
		began := time.Now()
		answered := answers(address, h.limit())
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.waiting, h.slowest = h.waiting-1, max(h.slowest, time.Since(began)); !answered {
			h.missed, h.missedDuring = h.missed+1, append(h.missedDuring, check)
		}
	}()
}

// conclude asks no more, and waits for the answers that are due.
func (h *health) conclude() finding {
	await(2*h.limit(), func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.closed = h.asked > 0
		return h.closed && h.waiting == 0
	})
	text := fmt.Sprintf("it answered %d of %d health checks, the slowest in %s of the %s allowed", h.asked-h.missed, h.asked, h.slowest.Round(time.Millisecond), h.limit())
	return verdict(h.asked, text, sign(h.missed > 0, text+", and missed some during "+strings.Join(slices.Compact(h.missedDuring), ", ")))
}

func (l *lab) bystanderAnswers() (finding, error) {
	if err := l.prepare(); err != nil {
		return finding{}, err
	}
	return l.health.conclude(), nil
}
