package config

import (
	"reflect"
	"slices"
	"strings"

	"quoll/cli/internal/config/setting"
)

// A part is a Spec that has only what one layer sets. The rest of it is zero.

// FillLists makes each list the Spec's own, and gives JSON an empty one for each that is nil.
func (s *Spec) FillLists() { Settings.Clone(s) }

// With applies layers in order, and checks the result. Each layer replaces values and adds to lists.
func (s Spec) With(layers ...Layer) (Spec, error) {
	for _, layer := range layers {
		if err := layer.apply(&s); err != nil {
			return Spec{}, err
		}
	}
	return s, s.Check()
}

// Updated is With for a VM that exists. The removals come first, and a new item replaces the one that
// has its slot, such as a share at the same place or a variable of the same name.
func (s Spec) Updated(removals setting.Removals, layers ...Layer) (Spec, error) {
	s.FillLists()
	if err := Settings.Remove(&s, removals); err != nil {
		return s, err
	}
	s.DropUnusedHeaders()
	var added Spec
	for _, layer := range layers {
		if err := layer.apply(&added); err != nil {
			return s, err
		}
	}
	Settings.Displace(&s, added)
	return s.With(layers...)
}

// Plus adds a part.
func (s Spec) Plus(part Spec) Spec {
	Settings.Add(&s, part)
	return s
}

// Minus takes away what a part gave. A value that is still the part's becomes zero.
func (s Spec) Minus(part Spec) Spec {
	Settings.Subtract(&s, part)
	return s
}

// WithLive takes from stored the settings that can change while a VM runs.
func (s Spec) WithLive(stored Spec) Spec {
	Settings.CopyLive(&s, stored)
	return s
}

// Differences returns the JSON keys of the settings that differ.
func Differences(a, b Spec) []string {
	a.FillLists()
	b.FillLists()
	var keys []string
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Spec]()) {
		inA := reflect.ValueOf(a).FieldByIndex(field.Index).Interface()
		inB := reflect.ValueOf(b).FieldByIndex(field.Index).Interface()
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key != "" && !reflect.DeepEqual(inA, inB) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Lines describes a part to the user, with a line for each value.
func (s Spec) Lines() []string {
	var lines []string
	for _, item := range Settings.Items(s) {
		lines = append(lines, Settings.Describe(item))
	}
	return lines
}

// Union appends the items that list lacks.
func Union[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
