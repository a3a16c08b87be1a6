package tomlfile

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// suggest returns the end of an error about a key that a document of that type has not.
func suggest(document reflect.Type, key []string) string {
	table := document
	for i, name := range key {
		table = element(table)
		if table.Kind() == reflect.Map {
			table = table.Elem()
			continue
		}
		known := keysOf(table)
		if next, ok := known[strings.ToLower(name)]; ok {
			table = next
			continue
		}
		if near := nearest(name, known); near != "" {
			return fmt.Sprintf("; did you mean %q?", near)
		}
		if _, isTopLevel := keysOf(document)[name]; isTopLevel && i > 0 {
			return "; move it above the first table"
		}
		break
	}
	return ""
}

// nearest allows for a slip or two, and for a key that is spelled out, as environment is for env.
func nearest(typed string, known map[string]reflect.Type) (best string) {
	typed = strings.ToLower(strings.TrimLeft(typed, "-"))
	least := min(3, 1+len(typed)/2)
	for _, key := range slices.Sorted(maps.Keys(known)) {
		distance := levenshtein.ComputeDistance(typed[:min(len(typed), 64)], key)
		if len(typed) >= 3 && (strings.HasPrefix(typed, key) || strings.HasPrefix(key, typed)) {
			distance = min(distance, 2)
		}
		if distance < least {
			best, least = key, distance
		}
	}
	return best
}
