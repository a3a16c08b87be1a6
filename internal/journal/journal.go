// Package journal writes a VM's journal, which records what it did, and its log, which helps to
// debug it. Children write to both, so whatever they send is labelled, cut and rate-limited,
// and no flood displaces the first lines of any kind.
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

	// settleInterval is how often counts are written while a flood lasts.
	settleInterval = time.Second
)

// A Journal is one VM's.
type Journal struct {
	log logs.Logger

	mu       sync.Mutex
	file     File
	journald string
	line     audit.JournalLine
	classes  map[[2]string]*class // by source and kind
	settled  time.Time
	settling bool // a timer will write the counts
}

// Open continues the plan's journal. What cannot be written there is noted in the log.
func Open(p plan.Plan, log logs.Logger) (*Journal, error) {
	_, err := File(p.Journal).add(nil)
	host, _ := os.Hostname() // The journal does without.
	line := audit.JournalLine{Version: audit.JournalVersion, Sequence: p.LastSequence, Host: host, UID: os.Getuid(), VM: p.Name, VMID: p.ID}
	return &Journal{log: log, file: File(p.Journal), journald: p.Journald, line: line, classes: map[[2]string]*class{}}, err
}

// Record adds an event of the supervisor's own, after the counts of those that have no line yet.
func (j *Journal) Record(event audit.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.settle()
	j.write(plan.Supervisor, bounded(event), 0)
}

// RecordFor adds an event that a child sent or caused. A repeat, or one of a flood, is only counted.
func (j *Journal) RecordFor(source string, event audit.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	key := [2]string{source, event.Kind}
	if j.classes[key] == nil {
		j.classes[key] = newClass(source, event.Kind)
	}
	event = bounded(event)
	switch {
	case j.classes[key].admit(event, time.Now()):
		j.write(source, event, 0)
	case j.settling:
	case time.Since(j.settled) >= settleInterval:
		j.settle()
	default:
		j.settling = true
		time.AfterFunc(settleInterval, func() {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.settling = false
			j.settle()
		})
	}
}

func (j *Journal) settle() {
	j.settled = time.Now()
	for _, c := range j.classes {
		c.settle(j.settled, j.write)
	}
}

func classifyEvent(text []byte) (class, subject string) {
	var line audit.JournalLine
	if json.Unmarshal(text, &line) != nil {
		return "", ""
	}
	return line.Source + " " + line.Kind, line.VMID + line.Target + line.Secret + line.Command
}

func (j *Journal) write(source string, e audit.Event, repeats uint64) {
	leftOut, err := j.file.makeRoom(classifyEvent)
	if err != nil {
		j.log.Warn("cannot rotate the journal", logs.Err(err))
	} else if leftOut > 0 {
		j.write(plan.Supervisor, audit.Event{Kind: audit.EventDropped, Reason: fmt.Sprint(leftOut, thinnedOut)}, 0)
	}
	j.line.Sequence++
	j.line.Time, j.line.Source, j.line.Event, j.line.Repeats = time.Now().UTC(), source, e, repeats
	text, _ := json.Marshal(j.line) // It is plain data, and comes to one line.
	if _, err := j.file.add(append(text, '\n')); err != nil {
		j.log.Warn("cannot write the journal", logs.Err(err))
	}
	if j.journald == "" {
		return
	}
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: j.journald})
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, err = fmt.Fprintf(conn, "SYSLOG_IDENTIFIER=quoll\nPRIORITY=6\nQUOLL_VM=%s\nQUOLL_EVENT=%s\nMESSAGE=%s\n", j.line.VM, e.Kind, text)
	}
	if err != nil {
		j.log.Warn("cannot reach journald", logs.Err(err))
	}
}

func texts(e *audit.Event) []*string {
	return []*string{&e.Target, &e.Reason, &e.Command, &e.Secret, &e.Method, &e.Path}
}

func bounded(e audit.Event) audit.Event {
	for _, field := range texts(&e) {
		*field = Truncate(*field)
	}
	return e
}

// Truncate bounds a text from a child.
func Truncate(text string) string {
	size := 0
	for i, r := range text {
		size += storedRuneSize(r)
		if size > maxField {
			return text[:i] + "..."
		}
	}
	return text
}

func storedSize(text string) (size int) {
	for _, r := range text {
		size += storedRuneSize(r)
	}
	return size
}

// storedRuneSize allows for JSON's escapes.
func storedRuneSize(r rune) int {
	switch {
	case strings.ContainsRune("\"\\\n\t", r):
		return len(`\n`)
	case r < ' ' || strings.ContainsRune("<>&\u2028\u2029\ufffd", r):
		return len(`\u0000`)
	}
	return utf8.RuneLen(r)
}
