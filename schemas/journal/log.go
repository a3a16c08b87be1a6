package journal

import (
	"bufio"
	"encoding/json"
	"io"
	"strings"

	"go.uber.org/zap/zapcore"

	"quoll/schemas/logs"
)

const (
	// maxLine bounds a line of a child's output. The rest of a longer one is thrown away.
	maxLine = 4096

	// tailLines is how much of a child's output can go into an error.
	tailLines = 6
)

// Relay copies a child's output into the log under the child's name, until it ends. A JSON line
// is nested whole, so it cannot pose as another process's. Relay returns the last lines that were
// errors or plain text, which is how a process that fails says why.
func Relay(log logs.Logger, role string, output io.Reader) string {
	reader, budget := bufio.NewReaderSize(output, maxLine), newBudget()
	process := logs.String("process", role)
	var tail []string
	for rest := false; ; {
		line, more, err := reader.ReadLine()
		skip := rest || len(line) == 0 || !budget.take()
		if rest = more; budget.dropped > 0 && (err != nil || !skip) {
			log.Warn("output came too fast", process, logs.Int("dropped", budget.dropped))
			budget.dropped = 0
		}
		if err != nil {
			return strings.Join(tail, "\n")
		} else if skip {
			continue
		}
		entry := struct{ Level, Message string }{"error", string(line)}
		field := logs.String("text", string(line))
		if json.Unmarshal(line, &entry) == nil {
			field = zapcore.Field{Key: "entry", Type: zapcore.ReflectType, Interface: json.RawMessage(line)}
		}
		log.Info("output", process, field)
		if entry.Level == "error" {
			tail = append(tail[max(0, len(tail)+1-tailLines):], Cut(entry.Message))
		}
	}
}
