// Package tomlfile reads TOML that people have typed, and says where it is wrong.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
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
	return decodeStrictly(name, data, reflect.ValueOf(value))
}

// DecodeKnown is Decode for another program's file, of which value takes only some keys.
func DecodeKnown[T any](name string, data []byte, value *T) error {
	_, err := decode(name, data, reflect.ValueOf(value))
	return err
}

// decodeStrictly does not use the decoder's own strict mode, which copies the whole file for each unknown key.
func decodeStrictly(name string, data []byte, target reflect.Value) (File, error) {
	found, err := decode(name, data, target)
	if err != nil {
		return File{}, err
	}
	if key := found.unknown; key != nil {
		problem := fmt.Sprintf("unknown key %q%s", strings.Join(key, "."), suggest(found.document, key))
		return File{}, fmt.Errorf("%s:%d: %s", name, found.unknownLine, problem)
	}
	return File{Name: name, lines: found.lines}, nil
}

// decode fills what target points to.
func decode(name string, data []byte, target reflect.Value) (*outline, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	found, err := scan(name, data, target.Type().Elem())
	if err != nil {
		return nil, err
	}
	err = toml.Unmarshal(data, target.Interface())
	if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := malformed.Position()
		return nil, fmt.Errorf("%s:%d: %s", name, line, found.explain(malformed, line))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return found, nil
}

// explain puts the decoder's error in the file's terms instead of Go's.
func (o *outline) explain(err *toml.DecodeError, line int) string {
	text := strings.TrimPrefix(err.Error(), "toml: ")
	// The decoder stops at the first value of the wrong kind, which may start on an earlier line.
	if first := slices.Sorted(maps.Keys(o.expected)); len(first) > 0 && first[0] <= line {
		text = "this value must be " + o.expected[first[0]]
	}
	lines := bytes.Split(o.data, []byte("\n"))
	if line <= len(lines) && bytes.ContainsAny(lines[max(line, 1)-1], "\u00a0“”‘’") {
		text += "; the line has a no-break space or a curly quote, so type it again"
	}
	return text
}

// Where returns FILE:LINE for a key such as "table.key", or for the table of that name with the given index.
func (f File) Where(key string, index int) string {
	lines := f.lines[key]
	if len(lines) > 0 {
		return fmt.Sprintf("%s:%d", f.Name, lines[min(index, len(lines)-1)])
	}
	if table, _, nested := strings.Cut(key, "."); nested {
		return f.Where(table, 0) // An inline table.
	}
	return f.Name
}

// CheckVersion refuses a file that has another version than the one which this release reads.
func (f File) CheckVersion(found, known int) error {
	if found != known {
		return fmt.Errorf("%s: this release reads version %d, not %d; upgrade Quoll",
			f.Where("version", 0), known, found)
	}
	return nil
}
