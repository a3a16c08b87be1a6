package journal

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"go.uber.org/zap/zapcore"

	"golang.org/x/time/rate"

	"quoll/internal/logs"
)

const (
	// maxLine bounds a line of a child's output. The rest of a longer one is thrown away.
	maxLine = 4096

	// tailLines is how much of a child's output can go into an error.
	tailLines = 6

	// A child may send this many lines at once, and then this many a second.
	burst, perSecond = 2000, 100
)

// A Log is the path of a VM's log. It may have one writer at a time.
type Log string

// Write adds whole lines.
func (l Log) Write(lines []byte) (int, error) {
	if leftOut, _ := File(l).makeRoom(classifyLogged); leftOut > 0 { // A failure has nowhere to go.
		logs.New(l, "time").Warn(fmt.Sprint(leftOut, thinnedOut))
	}
	return File(l).add(lines)
}

// logged is a child's line, if that is JSON.
type logged struct{ Level, Message string }

// isGuests reports whether vmmd is passing on the guest's own words.
func (l logged) isGuests() bool { return l.Message == "console" || l.Message == "output" }

func classifyLogged(text []byte) (class, subject string) {
	var line struct {
		Process, Message string
		Entry            logged
	}
	_ = json.Unmarshal(text, &line) // What is no JSON of ours is in the supervisor's class.
	if line.Entry.isGuests() {
		return line.Entry.Message, ""
	}
	return "process " + line.Process, line.Message + line.Entry.Message
}

// Relay copies a child's output into the log under the child's name, until it ends. A JSON line
// is nested whole, so it cannot pose as another process's. Relay returns the last lines that were
// errors or plain text, which is how a process that fails says why.
func Relay(log logs.Logger, role string, output io.Reader) string {
	reader, process := bufio.NewReaderSize(output, maxLine), logs.String("process", role)
	// The guest's words have a budget to themselves, so that they crowd out none of the child's.
	own, guests := rate.NewLimiter(perSecond, burst), rate.NewLimiter(perSecond, burst)
	var tail []string
	dropped := 0
	admitDrops := func() {
		if dropped > 0 {
			log.Warn("output came too fast", process, logs.Int("dropped", dropped))
			dropped = 0
		}
	}
	for more := false; ; {
		isRest := more
		line, isPrefix, err := reader.ReadLine()
		if err != nil {
			admitDrops()
			return strings.Join(tail, "\n")
		}
		more = isPrefix
		if isRest || len(line) == 0 {
			continue
		}
		entry, field, budget := logged{"error", string(line)}, logs.String("text", string(line)), own
		if json.Unmarshal(line, &entry) == nil {
			field = zapcore.Field{Key: "entry", Type: zapcore.ReflectType, Interface: json.RawMessage(line)}
		}
		if entry.isGuests() {
			budget = guests
		}
		if !budget.Allow() {
			dropped++
			continue
		}
		admitDrops()
		log.Info("output", process, field)
		if entry.Level == "error" {
			tail = append(tail[max(0, len(tail)+1-tailLines):], Truncate(entry.Message))
		}
	}
}
