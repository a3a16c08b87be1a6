// Package tomlfile reads TOML that people have typed, and says where it is wrong.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A File remembers where each table and key of a decoded file stands.
type File struct {
	Name  string
	lines map[string][]int
}

// Decode fills value from a file in UTF-8, or in UTF-16 with a byte order mark. A key that value
// has no field for is an error.
func Decode[T any](name string, data []byte, value *T) (File, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", name, err)
	}
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(value)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		key := unknown.Errors[0].Key()
		return File{}, fmt.Errorf("%s:%d: unknown key %q%s", name, line, strings.Join(key, "."), suggest(reflect.TypeFor[T](), key))
	}
	if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := malformed.Position()
		text := explain(malformed)
		if lines := bytes.Split(data, []byte("\n")); line <= len(lines) && bytes.ContainsAny(lines[max(line, 1)-1], "\u00a0“”‘’") {
			text += "; the line has a no-break space or a curly quote, so type it again"
		}
		return File{}, fmt.Errorf("%s:%d: %s", name, line, text)
	}
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", name, err)
	}
	return File{name, locate(data)}, nil
}

// explain puts a mismatch of types in the file's terms instead of Go's.
func explain(err *toml.DecodeError) string {
	text := strings.TrimPrefix(err.Error(), "toml: ")
	_, goType, mismatch := strings.Cut(text, " of type ")
	if !mismatch {
		return text
	}
	want := "a whole number"
	switch {
	case strings.Contains(goType, "[]"):
		want = `a list, such as ["a", "b"]`
	case strings.Contains(goType, "bool"):
		want = "true or false"
	case !strings.Contains(goType, "int"):
		want = "text in quotes"
	}
	return "this value must be " + want
}

func locate(data []byte) map[string][]int {
	lines := map[string][]int{}
	var parser unstable.Parser
	parser.Reset(data)
	for table := ""; parser.NextExpression(); {
		node := parser.Expression()
		var path []string
		var line int
		for keys := node.Key(); keys.Next(); {
			path, line = append(path, string(keys.Node().Data)), parser.Shape(keys.Node().Raw).Start.Line
		}
		key := strings.Join(path, ".")
		if node.Kind == unstable.KeyValue {
			key = table + key
		} else {
			table = key + "."
		}
		lines[key] = append(lines[key], line)
	}
	return lines
}

// Where returns FILE:LINE for a key such as "table.key", or for the table of that name with the given index.
func (f File) Where(key string, index int) string {
	lines := f.lines[key]
	if table, _, nested := strings.Cut(key, "."); len(lines) == 0 && nested {
		return f.Where(table, 0) // An inline table.
	} else if len(lines) == 0 {
		return f.Name
	}
	return fmt.Sprintf("%s:%d", f.Name, lines[min(index, len(lines)-1)])
}

// CheckVersion refuses a file that has another version than the one which this release reads.
func (f File) CheckVersion(found, known int) error {
	if found != known {
		return fmt.Errorf("%s: this release reads version %d, not %d; upgrade Quoll", f.Where("version", 0), known, found)
	}
	return nil
}
