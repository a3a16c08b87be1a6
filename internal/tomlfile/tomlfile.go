// Package tomlfile reads TOML that people have typed, and says where it is wrong.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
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
	found, err := decode(name, data, value)
	if err != nil {
		return File{}, err
	}
	// The decoder's own strict mode copies the whole file for each unknown key.
	if key := found.unknown; key != nil {
		return File{}, fmt.Errorf("%s:%d: unknown key %q%s", name, found.unknownLine, strings.Join(key, "."), suggest(found.document, key))
	}
	return File{name, found.lines}, nil
}

// DecodeKnown is Decode for another program's file, of which value takes only some keys.
func DecodeKnown[T any](name string, data []byte, value *T) error {
	_, err := decode(name, data, value)
	return err
}

func decode[T any](name string, data []byte, value *T) (*outline, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	found, err := scan(name, data, reflect.TypeFor[T]())
	if err != nil {
		return nil, err
	}
	err = toml.Unmarshal(data, value)
	if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := malformed.Position()
		text := explain(malformed)
		if lines := bytes.Split(data, []byte("\n")); line <= len(lines) && bytes.ContainsAny(lines[max(line, 1)-1], "\u00a0“”‘’") {
			text += "; the line has a no-break space or a curly quote, so type it again"
		}
		return nil, fmt.Errorf("%s:%d: %s", name, line, text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return found, nil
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
