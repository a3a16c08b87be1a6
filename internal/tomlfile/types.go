package tomlfile

import (
	"encoding"
	"reflect"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2/unstable"
)

// typeOfKey returns the Go type of a key's value, and whether the document has such a key.
// It matches names as the decoder does, without regard to case.
func typeOfKey(document reflect.Type, path []string) (reflect.Type, bool) {
	kind := document
	for _, name := range path {
		table := element(kind)
		if table.Kind() == reflect.Map {
			kind = table.Elem()
			continue
		}
		next, known := keysOf(table)[strings.ToLower(name)]
		if !known {
			return nil, false
		}
		kind = next
	}
	return kind, true
}

// knownKeys saves most of the time that a start would spend on its jails' policies.
var knownKeys = struct {
	sync.Mutex
	byTable map[reflect.Type]map[string]reflect.Type
}{byTable: map[reflect.Type]map[string]reflect.Type{}}

// keysOf returns a map that must not be changed.
func keysOf(table reflect.Type) map[string]reflect.Type {
	knownKeys.Lock()
	defer knownKeys.Unlock()
	if knownKeys.byTable[table] == nil {
		knownKeys.byTable[table] = findKeys(table)
	}
	return knownKeys.byTable[table]
}

func findKeys(table reflect.Type) map[string]reflect.Type {
	keys := map[string]reflect.Type{}
	if table.Kind() != reflect.Struct {
		return keys
	}
	for _, field := range reflect.VisibleFields(table) {
		name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		if name == "" && !field.Anonymous {
			name = field.Name
		}
		if name != "" && name != "-" && field.IsExported() {
			keys[strings.ToLower(name)] = field.Type
		}
	}
	return keys
}

// element returns what a list or a pointer holds.
func element(kind reflect.Type) reflect.Type {
	for kind.Kind() == reflect.Slice || kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	return kind
}

func withoutPointer(kind reflect.Type) reflect.Type {
	for kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	return kind
}

// expected words a Go type in the file's terms, and returns the kind of TOML value that it takes.
func expected(kind reflect.Type) (string, unstable.Kind) {
	kind = withoutPointer(kind)
	switch zero := reflect.Zero(kind); {
	case takesAnyText(kind) || kind.Kind() == reflect.String:
		return "text in quotes", unstable.String
	case kind.Kind() == reflect.Slice:
		return `a list, such as ["a", "b"]`, unstable.Array
	case kind.Kind() == reflect.Bool:
		return "true or false", unstable.Bool
	case zero.CanInt() || zero.CanUint():
		return "a whole number", unstable.Integer
	default:
		return "a table", unstable.InlineTable
	}
}

func takesAnyText(kind reflect.Type) bool {
	return reflect.PointerTo(kind).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// fits reports whether a value is of the kind that a Go type takes. For a list, so must its items be.
func fits(value *unstable.Node, kind reflect.Type) bool {
	kind = withoutPointer(kind)
	if kind.Kind() == reflect.Interface {
		return true
	}
	if takesAnyText(kind) {
		return value.Kind != unstable.Array && value.Kind != unstable.InlineTable
	}
	if _, want := expected(kind); value.Kind != want {
		return false
	}
	for items := value.Children(); value.Kind == unstable.Array && items.Next(); {
		if !fits(items.Node(), kind.Elem()) {
			return false
		}
	}
	return true
}
