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
	// burstBytes is how much of the journal each kind of event from each source may take at once.
	//guard:journal-rate 1 << 30
	burstBytes = 1 << 20

	// bytesPerSecond is how fast that allowance comes back.
	//guard:journal-budget-for-each-kind 8
	bytesPerSecond = 8 << 10

	// firstSeenDivisor sizes two further allowances, as a part of that one: for events that are the first with their
	// target, and for those that are the first with their reason.
	firstSeenDivisor = 8

	// lineOverhead is about what a line takes beside its event's texts.
	lineOverhead = 200

	// foldPeriod is how long an event is remembered, so that its repeats can be folded into one line.
	foldPeriod = time.Minute

	// maxRemembered bounds the events, the targets and the reasons that are remembered.
	maxRemembered = 1024

	// maxFolding bounds the events whose repeats are being counted.
	maxFolding = 64
)

var hashSeed = maphash.MakeSeed()

// linesBeforeFolding returns how many lines one event gets in a foldPeriod. It returns 0 for the kinds that are never
// folded, because each such event is an act of its own.
func linesBeforeFolding(kind string) int {
	switch kind {
	case audit.EventExec, audit.EventAsk, audit.EventDiscard, audit.EventPause, audit.EventResume,
		audit.EventModel, audit.EventTool:
		return 0
	case audit.EventDeny:
		return 10
	default:
		return 100
	}
}

// A throttle bounds one kind of event from one source. It accounts for each event: as a line, as a repeat, or as left
// out.
type throttle struct {
	source, kind string

	allowance  *rate.Limiter
	newTargets firstSeen
	newReasons firstSeen

	// lineCounts has how many lines each event has had since periodStart. It is keyed by hash, to keep no text.
	lineCounts  map[uint64]int
	periodStart time.Time

	// repeats and leftOut count the events that have no line yet.
	repeats map[audit.Event]uint64
	leftOut uint64
}

func newThrottle(source, kind string) *throttle {
	return &throttle{
		source:     source,
		kind:       kind,
		allowance:  rate.NewLimiter(bytesPerSecond, burstBytes),
		newTargets: newFirstSeen(),
		newReasons: newFirstSeen(),
		lineCounts: map[uint64]int{},
		repeats:    map[audit.Event]uint64{},
	}
}

// admit reports whether an event gets a line now. If not, it is counted.
func (t *throttle) admit(event audit.Event, now time.Time) bool {
	if now.Sub(t.periodStart) >= foldPeriod || len(t.lineCounts) == maxRemembered {
		t.periodStart = now
		clear(t.lineCounts)
	}
	hash := maphash.Comparable(hashSeed, event)
	maxLines := linesBeforeFolding(t.kind)
	isRepeat := maxLines > 0 && t.lineCounts[hash] >= maxLines
	canCount := t.repeats[event] > 0 || len(t.repeats) < maxFolding
	//guard:folding-repeats
	if isRepeat && canCount {
		t.repeats[event]++
		return false
	}

	size := lineSize(event)
	target := event.Target + " " + event.Secret
	hasRoom := t.allowance.AllowN(now, size) ||
		t.newTargets.allows(target, size, now) ||
		t.newReasons.allows(event.Reason, size, now)
	if !hasRoom {
		t.leftOut++
		return false
	}
	t.lineCounts[hash]++
	t.newTargets.remember(target)
	t.newReasons.remember(event.Reason)
	return true
}

// flushCounts writes the lines that stand for what has been counted.
func (t *throttle) flushCounts(now time.Time, write func(source string, event audit.Event, repeats uint64)) {
	for event, count := range t.repeats {
		if t.allowance.AllowN(now, lineSize(event)) {
			write(t.source, event, count)
		} else {
			t.leftOut += count
		}
	}
	clear(t.repeats)
	if t.leftOut > 0 {
		reason := fmt.Sprintf("%d %s events came too fast, and were left out", t.leftOut, t.kind)
		write(plan.Supervisor, audit.Event{Kind: audit.EventDropped, Target: t.source, Reason: reason}, 0)
		t.leftOut = 0
	}
}

//guard:journal-budget-for-each-kind 1 << 11
func lineSize(event audit.Event) int {
	size := lineOverhead
	for _, text := range textsOf(&event) {
		for _, r := range *text {
			size += storedSize(r)
		}
	}
	return size
}

// A firstSeen is an allowance for the events that are the first to have some text.
type firstSeen struct {
	seen      map[uint64]bool // by hash
	allowance *rate.Limiter
}

func newFirstSeen() firstSeen {
	allowance := rate.NewLimiter(bytesPerSecond/firstSeenDivisor, burstBytes/firstSeenDivisor)
	return firstSeen{seen: map[uint64]bool{}, allowance: allowance}
}

//guard:journal-budget-for-each-kind false
func (f firstSeen) allows(text string, size int, now time.Time) bool {
	return !f.seen[maphash.String(hashSeed, text)] && f.allowance.AllowN(now, size)
}

func (f firstSeen) remember(text string) {
	if len(f.seen) == maxRemembered {
		clear(f.seen)
	}
	f.seen[maphash.String(hashSeed, text)] = true
}
