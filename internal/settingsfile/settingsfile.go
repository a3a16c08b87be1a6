// Package settingsfile reads and writes another program's settings, in JSON or TOML, without knowing what they mean.
// No error quotes a file, since it may hold keys.
package settingsfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"quoll/internal/tomlfile"
)

// A Table has settings by name. Their types are the other program's business, so they are left as they are decoded.
type Table = map[string]any

func isTOML(name string) bool { return strings.HasSuffix(name, ".toml") }

// Parse goes by the file's name for its format.
func Parse(name string, data []byte) (Table, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	table := Table{}
	switch {
	case len(bytes.TrimSpace(data)) == 0:
	case isTOML(name):
		if tomlfile.DecodeKnown(name, data, &table) != nil {
			return nil, errors.New("it is not valid TOML")
		}
	default:
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		if decoder.Decode(&table) != nil || table == nil {
			return nil, errors.New("it is not one JSON object with no comments")
		}
	}
	return table, nil
}

// Format is the reverse of Parse.
func Format(name string, table Table) ([]byte, error) {
	if isTOML(name) {
		return toml.Marshal(table)
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(table)
	return out.Bytes(), err
}

// AddDefaults sets what a table lacks, at any depth.
func AddDefaults(table, defaults Table) {
	for name, fallback := range defaults {
		value, isSet := table[name]
		inner, isTable := value.(Table)
		innerDefaults, hasInner := fallback.(Table)
		if !isSet {
			table[name] = fallback
		} else if isTable && hasInner {
			AddDefaults(inner, innerDefaults)
		}
	}
}

// Drop removes each text for which unwanted reports true, given the name of its setting. In a list, the whole item that
// has such a text goes. It reports whether it has removed any.
func Drop(table Table, unwanted func(name, text string) bool) (dropped bool) {
	for name, value := range table {
		switch typed := value.(type) {
		case Table:
			dropped = Drop(typed, unwanted) || dropped
		case []any:
			left := slices.DeleteFunc(typed, func(item any) bool { return has(name, item, unwanted) })
			dropped = dropped || len(left) < len(typed)
			table[name] = left
		}
	}
	before := len(table)
	maps.DeleteFunc(table, func(name string, value any) bool {
		text, _ := value.(string)
		return unwanted(name, text)
	})
	return dropped || len(table) < before
}

// Each calls visit with every text in a table, and the name of its setting.
func Each(table Table, visit func(name, text string)) {
	has("", table, func(name, text string) bool {
		visit(name, text)
		return false
	})
}

func has(name string, value any, matches func(name, text string) bool) bool {
	switch typed := value.(type) {
	case string:
		return matches(name, typed)
	case []any:
		return slices.ContainsFunc(typed, func(item any) bool { return has(name, item, matches) })
	case Table:
		for inner, item := range typed {
			if matches(inner, "") || has(inner, item, matches) {
				return true
			}
		}
	}
	return false
}
