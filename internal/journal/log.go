package journal

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"golang.org/x/time/rate"

	"quoll/internal/logs"
)

const (
	// maxLine bounds a line of a child's output. The rest of a longer one is thrown away.
	maxLine = 4096

	// maxLastErrors is how many lines of a child's output can go into an error.
	maxLastErrors = 6

	// A child may send burstLines at once, and then linesPerSecond.
	burstLines     = 2000
	linesPerSecond = 100
)

// A Log is the path of a VM's log. It may have one writer at a time.
type Log string

// Write appends whole lines.
func (l Log) Write(lines []byte) (int, error) {
	leftOut, _ := File(l).makeRoom(classifyLogLine) // A log has nowhere to report its own failure.
	if leftOut > 0 {
		logs.New(l, "time").Warn(fmt.Sprint(leftOut, removedNotice))
	}
	return File(l).append(lines)
}

// A childEntry is what we read of a child's line, if that is JSON.
type childEntry struct{ Level, Message string }

// isFromGuest reports whether vmmd is passing on the guest's own words.
func (e childEntry) isFromGuest() bool { return e.Message == "console" || e.Message == "output" }

func classifyLogLine(text []byte) (class, subject string) {
	var line struct {
		Process, Message string
		Entry            childEntry
	}
	_ = json.Unmarshal(text, &line) // A line that is not JSON falls in the supervisor's own class.
	if line.Entry.isFromGuest() {
		return line.Entry.Message, ""
	}
	return "process " + line.Process, line.Message + line.Entry.Message
}

// Relay copies a child's output into the log under the child's name, until it ends. A JSON line
// is nested whole, so it cannot pose as another process's. Relay returns the last lines that were
// errors or plain text, which is how a process that fails says why.
func Relay(log logs.Logger, role string, output io.Reader) string {
	r := relay{
		log:            log,
		process:        logs.String("process", role),
		ownAllowance:   rate.NewLimiter(linesPerSecond, burstLines),
		guestAllowance: rate.NewLimiter(linesPerSecond, burstLines),
	}
	reader := bufio.NewReaderSize(output, maxLine)
	inLongLine := false
	for {
		line, isPrefix, err := reader.ReadLine()
		if err != nil {
			r.reportDropped()
			return strings.Join(r.lastErrors, "\n")
		}
		if !inLongLine && len(line) > 0 {
			r.add(line)
		}
		inLongLine = isPrefix
	}
}

type relay struct {
	log     logs.Logger
	process logs.Field

	// The guest's words have an allowance to themselves, so that they crowd out none of the child's.
	ownAllowance, guestAllowance *rate.Limiter

	dropped    int
	lastErrors []string
}

func (r *relay) add(line []byte) {
	entry := childEntry{Level: "error", Message: string(line)}
	field := logs.String("text", string(line))
	if json.Unmarshal(line, &entry) == nil {
		field = logs.JSON("entry", line)
	}
	allowance := r.ownAllowance
	if entry.isFromGuest() {
		allowance = r.guestAllowance
	}
	if !allowance.Allow() {
		r.dropped++
		return
	}
	r.reportDropped()
	r.log.Info("output", r.process, field)
	if entry.Level == "error" {
		r.lastErrors = append(r.lastErrors, Truncate(entry.Message))
		if len(r.lastErrors) > maxLastErrors {
			r.lastErrors = r.lastErrors[1:]
		}
	}
}

func (r *relay) reportDropped() {
	if r.dropped > 0 {
		r.log.Warn("output came too fast", r.process, logs.Int("dropped", r.dropped))
		r.dropped = 0
	}
}
