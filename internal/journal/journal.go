// Package journal writes a VM's journal, which records what it did, and its log, which helps to debug it.
//
// It distrusts the supervisor's children, which write to both. Whatever they send is labelled, truncated and
// rate-limited, and no flood displaces the first lines of any kind.
package journal

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"quoll/internal/audit"
	"quoll/internal/logs"
	"quoll/schemas/plan"
)

const (
	// maxField bounds each text in an event, as it is stored.
	maxField = 1024

	// flushInterval is how often counts are written while a flood lasts.
	flushInterval = time.Second

	journaldTimeout = time.Second
)

// A Journal is the writer of one VM's journal. Any goroutine may use it.
type Journal struct {
	log      logs.Logger
	file     File
	journald string // the path of journald's socket, or empty

	mu sync.Mutex
	// lastLine has the fields that every line shares, and the last sequence number.
	lastLine       audit.JournalLine
	throttles      map[throttleKey]*throttle
	lastFlush      time.Time
	flushScheduled bool
}

type throttleKey struct{ source, kind string }

// Open continues the plan's journal. Whatever cannot be written there later is noted in the log.
func Open(p plan.Plan, log logs.Logger) (*Journal, error) {
	file := File(p.Journal)
	if _, err := file.append(nil); err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // The journal can do without it.
	return &Journal{
		log:      log,
		file:     file,
		journald: p.Journald,
		lastLine: audit.JournalLine{
			Version:  audit.JournalVersion,
			Sequence: p.LastSequence,
			Host:     host,
			UID:      os.Getuid(),
			VM:       p.Name,
			VMID:     p.ID,
		},
		throttles: map[throttleKey]*throttle{},
	}, nil
}

// Record adds an event of the supervisor's own, after the counts of the events that have no line yet.
func (j *Journal) Record(event audit.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flushCounts()
	j.write(plan.Supervisor, truncated(event), 0)
}

// RecordFor adds an event that a child sent or caused. A repeat, or one of a flood, is only counted.
func (j *Journal) RecordFor(source string, event audit.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	key := throttleKey{
		source: source,
		//guard:journal-budget-for-each-kind ""
		kind: event.Kind,
	}
	if j.throttles[key] == nil {
		j.throttles[key] = newThrottle(source, event.Kind)
	}
	event = truncated(event)
	if j.throttles[key].admit(event, time.Now()) {
		j.write(source, event, 0)
	} else {
		j.flushCountsSoon()
	}
}

// flushCountsSoon writes the counts within a flushInterval, and no more often than that. Its caller holds j.mu.
func (j *Journal) flushCountsSoon() {
	if j.flushScheduled {
		return
	}
	if time.Since(j.lastFlush) >= flushInterval {
		j.flushCounts()
		return
	}
	j.flushScheduled = true
	time.AfterFunc(flushInterval, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.flushScheduled = false
		j.flushCounts()
	})
}

func (j *Journal) flushCounts() {
	j.lastFlush = time.Now()
	for _, t := range j.throttles {
		t.flushCounts(j.lastFlush, j.write)
	}
}

func classifyJournalLine(text []byte) (class, subject string) {
	var line audit.JournalLine
	if json.Unmarshal(text, &line) != nil {
		return "", ""
	}
	return line.Source + " " + line.Kind, line.VMID + line.Target + line.Secret + line.Tool + line.Command
}

// write adds a line. Its caller holds j.mu.
func (j *Journal) write(source string, event audit.Event, repeats uint64) {
	leftOut, err := j.file.makeRoom(classifyJournalLine)
	if err != nil {
		j.log.Warn("cannot rotate the journal", logs.Err(err))
	} else if leftOut > 0 {
		j.write(plan.Supervisor, audit.Event{Kind: audit.EventDropped, Reason: fmt.Sprint(leftOut, removedNotice)}, 0)
	}
	j.lastLine.Sequence++
	j.lastLine.Time = time.Now().UTC()
	j.lastLine.Source = source
	j.lastLine.Event = event
	j.lastLine.Repeats = repeats
	text, _ := json.Marshal(j.lastLine) // This cannot fail for plain data. The result has no line break.
	if _, err := j.file.append(append(text, '\n')); err != nil {
		j.log.Warn("cannot write the journal", logs.Err(err))
	}
	if j.journald == "" {
		return
	}
	if err := j.sendToJournald(event.Kind, text); err != nil {
		j.log.Warn("cannot reach journald", logs.Err(err))
	}
}

func (j *Journal) sendToJournald(kind string, line []byte) error {
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: j.journald})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(journaldTimeout)); err != nil {
		return err
	}
	const entry = "SYSLOG_IDENTIFIER=quoll\nPRIORITY=6\nQUOLL_VM=%s\nQUOLL_EVENT=%s\nMESSAGE=%s\n"
	_, err = fmt.Fprintf(conn, entry, j.lastLine.VM, kind, line)
	return err
}

func textsOf(event *audit.Event) []*string {
	return []*string{
		&event.Target, &event.Reason, &event.Command, &event.Secret, &event.Method, &event.Path,
		&event.Model, &event.Tool,
	}
}

func truncated(event audit.Event) audit.Event {
	for _, text := range textsOf(&event) {
		*text = Truncate(*text)
	}
	return event
}

// Truncate bounds a text from a child by the size that it has when stored. It marks a cut with "...".
func Truncate(text string) string {
	size := 0
	for i, r := range text {
		//guard:bounded-lines min($, 1)
		size += storedSize(r)
		if size > maxField {
			return text[:i] + "..."
		}
	}
	return text
}

// storedSize returns the bytes that a character takes in JSON, with its escape.
func storedSize(r rune) int {
	switch {
	case strings.ContainsRune("\"\\\n\t", r):
		return len(`\n`)
	case r < ' ' || strings.ContainsRune("<>&\u2028\u2029\ufffd", r):
		return len(`\u0000`)
	default:
		return utf8.RuneLen(r)
	}
}
