package journal

import (
	"fmt"
	"hash/maphash"
	"time"

	"golang.org/x/time/rate"

	"quoll/internal/audit"
	"quoll/schemas/plan"
)

const (
	// Each kind of event from each source may take this many bytes at once, and then this many a second.
	burstBytes, bytesPerSecond = 1 << 20, 8 << 10
	// Past that, an event that is the first for its target gets this part of it again, and so does the first for its reason.
	novelPart = 8
	// lineOverhead is about what a line takes beside its event's texts.
	lineOverhead = 200

	// foldPeriod is how long an event counts as a repeat, and maxRemembered bounds the events that are remembered meanwhile.
	foldPeriod, maxRemembered = time.Minute, 1024
	// maxFolding bounds the events whose repeats are being counted.
	maxFolding = 64
)

// copiesBeforeFolding is how many lines one event gets in a foldPeriod. It is 0 for the kinds of which each is an act of its own.
func copiesBeforeFolding(kind string) int {
	switch kind {
	case audit.EventExec, audit.EventAsk, audit.EventDiscard, audit.EventPause, audit.EventResume:
		return 0
	case audit.EventDeny:
		return 10
	}
	return 100
}

// A class is one kind of event from one source. It accounts for each: as a line, as a repeat, or as left out.
type class struct {
	source, kind string

	lines                  *rate.Limiter
	newTargets, newReasons novelty

	since   time.Time
	copies  map[uint64]int // by hash, to keep no text
	repeats map[audit.Event]uint64
	leftOut uint64
}

func newClass(source, kind string) *class {
	return &class{
		source: source, kind: kind, lines: rate.NewLimiter(bytesPerSecond, burstBytes),
		newTargets: newNovelty(), newReasons: newNovelty(), copies: map[uint64]int{}, repeats: map[audit.Event]uint64{},
	}
}

// admit reports whether an event gets a line now. If not, it is counted.
func (c *class) admit(e audit.Event, now time.Time) bool {
	if now.Sub(c.since) >= foldPeriod || len(c.copies) == maxRemembered {
		c.since = now
		clear(c.copies)
	}
	hash := maphash.Comparable(seed, e)
	if most := copiesBeforeFolding(c.kind); most > 0 && c.copies[hash] >= most && (c.repeats[e] > 0 || len(c.repeats) < maxFolding) {
		c.repeats[e]++
		return false
	}
	size, target := sizeOf(e), e.Target+" "+e.Secret
	if !c.lines.AllowN(now, size) && !c.newTargets.allows(target, size, now) && !c.newReasons.allows(e.Reason, size, now) {
		c.leftOut++
		return false
	}
	c.copies[hash]++
	c.newTargets.note(target)
	c.newReasons.note(e.Reason)
	return true
}

// settle writes the lines that stand for what has been counted.
func (c *class) settle(now time.Time, write func(source string, e audit.Event, repeats uint64)) {
	for e, count := range c.repeats {
		if c.lines.AllowN(now, sizeOf(e)) {
			write(c.source, e, count)
		} else {
			c.leftOut += count
		}
	}
	clear(c.repeats)
	if c.leftOut > 0 {
		reason := fmt.Sprintf("%d %s events came too fast, and were left out", c.leftOut, c.kind)
		write(plan.Supervisor, audit.Event{Kind: audit.EventDropped, Target: c.source, Reason: reason}, 0)
		c.leftOut = 0
	}
}

func sizeOf(e audit.Event) int {
	size := lineOverhead
	for _, field := range texts(&e) {
		size += storedSize(*field)
	}
	return size
}

// A novelty is room for the events that are the first to have some text.
type novelty struct {
	seen map[uint64]bool
	room *rate.Limiter
}

var seed = maphash.MakeSeed()

func newNovelty() novelty {
	return novelty{map[uint64]bool{}, rate.NewLimiter(bytesPerSecond/novelPart, burstBytes/novelPart)}
}

func (n novelty) allows(text string, size int, now time.Time) bool {
	return !n.seen[maphash.String(seed, text)] && n.room.AllowN(now, size)
}

func (n novelty) note(text string) {
	if len(n.seen) == maxRemembered {
		clear(n.seen)
	}
	n.seen[maphash.String(seed, text)] = true
}
