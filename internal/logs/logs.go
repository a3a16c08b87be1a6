// Package logs writes structured log lines. It uses zap's core alone, because zap itself would
// link an HTTP server into every process. A line's texts are escaped, so they may be a guest's.
package logs

import (
	"encoding/json"
	"io"
	"os"
	"time"

	"go.uber.org/zap/zapcore"
)

// A Logger writes one JSON object a line.
type Logger struct{ core zapcore.Core }

// A Field is a named value in a line.
type Field = zapcore.Field

// Stderr is a daemon's log. The supervisor reads it, bounds it, and adds the time and the name.
var Stderr = New(os.Stderr, "")

// New returns a logger on w. An empty timeKey leaves the time out.
func New(w io.Writer, timeKey string) Logger {
	encoder := zapcore.NewJSONEncoder(zapcore.EncoderConfig{
		TimeKey:     timeKey,
		EncodeTime:  zapcore.RFC3339NanoTimeEncoder,
		LevelKey:    "level",
		EncodeLevel: zapcore.LowercaseLevelEncoder,
		MessageKey:  "message",
	})
	return Logger{zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), zapcore.InfoLevel)}
}

// Info logs something that was expected.
func (l Logger) Info(message string, fields ...Field) {
	l.write(zapcore.InfoLevel, message, fields)
}

// Phase logs that a phase of a start has ended, for QUOLL_TRACE.
func (l Logger) Phase(name string, fields ...Field) {
	l.Info("phase", append(fields, String("name", name))...)
}

// Warn logs a failure that the process outlives.
func (l Logger) Warn(message string, fields ...Field) {
	l.write(zapcore.WarnLevel, message, fields)
}

// Exit ends the process, with status 1 and a last line if there is an error.
func (l Logger) Exit(err error) {
	if err == nil {
		os.Exit(0)
	}
	l.write(zapcore.ErrorLevel, err.Error(), nil)
	os.Exit(1)
}

func (l Logger) write(level zapcore.Level, message string, fields []Field) {
	// A log that cannot be written has nowhere to say so.
	_ = l.core.Write(zapcore.Entry{Level: level, Time: time.Now().UTC(), Message: message}, fields)
}

// String returns a field for a text.
func String(key, value string) Field {
	return Field{Key: key, Type: zapcore.StringType, String: value}
}

// Int returns a field for a number.
func Int(key string, value int) Field {
	return Field{Key: key, Type: zapcore.Int64Type, Integer: int64(value)}
}

// JSON returns a field that nests a valid JSON value.
func JSON(key string, value []byte) Field {
	return Field{Key: key, Type: zapcore.ReflectType, Interface: json.RawMessage(value)}
}

// Err returns the field for a failure's cause.
func Err(err error) Field { return String("error", err.Error()) }
