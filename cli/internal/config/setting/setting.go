// Package setting derives flags, file keys, caps, merges and descriptions from one declaration of each setting.
// It knows no setting itself: package config has the table.
//
// Throughout, S is the struct that holds all settings, and T is the type of one value.
package setting

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// A Key is a setting's long flag, and its key in a -f file and under [cap] in limits.toml.
type Key string

// A Form says how a setting is typed.
type Form int

// The forms.
const (
	// Derived settings are never typed. Quoll works them out.
	Derived Form = iota
	// Text is one string. An empty one counts as not given.
	Text
	// TextOrEmpty is Text for which the empty string is a value too.
	TextOrEmpty
	// Number is Text that a file may also give as a bare number.
	Number
	// Switch is true or false.
	Switch
	// TextList is a flag that may be repeated, or a list of strings.
	TextList
	// NumberList is a TextList whose items a file may also give as bare numbers.
	NumberList
	// Words is a list that replaces the one before it as a whole, such as a command line.
	Words
	// Tables are TOML tables, which the owner of the Table decodes itself.
	Tables
)

// A Setting declares everything about one setting. Only Value or List is required.
type Setting[S, T any] struct {
	Key  Key
	Form Form

	// Usage is the help of its flag, and Short the flag's letter. With no Usage it has no flag.
	Usage, Short string
	// PerCommand gives `quoll exec` the flag too.
	PerCommand bool

	// Value or List, and never both, points at the setting's field.
	Value func(*S) *T
	List  func(*S) *[]T

	// Parse checks what was typed, and gives it its one spelling. It may return ErrSkip.
	Parse func(Layer, string) (T, error)
	// Slot, if set, names the place that an item takes. A later item replaces the one that has its place.
	Slot func(T) string
	// Undo, if set, gives `quoll update` a flag that removes an item.
	Undo *Undo[T]

	// Live says that a change takes effect while the VM runs.
	Live bool

	// Cap, if set, lets limits.toml bound the setting.
	Cap Cap[T]
	// DefaultFitsCap replaces a default that the cap refuses by the cap's first value.
	DefaultFitsCap bool
	// Refusal, if set, names a value that the cap refuses. Otherwise it is named as its flag.
	Refusal func(T) string

	// Format spells a value as it is typed. The default is fmt.Sprint.
	Format func(T) string
	// Detail, if set, returns what else a user agrees to with a value, which Format leaves out.
	Detail func(T) string
	// Meaning, if set, tells a user who is asked to agree what the guest gains.
	Meaning func(Item) string

	// Inspect, if set, words a value for `quoll inspect` in the place of Format. NotInspected leaves it out.
	Inspect      func(T) string
	NotInspected bool
}

// An Undo declares the flag that removes an item of a list.
type Undo[T any] struct {
	Flag, Usage string
	// Matches reports whether the flag's argument names the item.
	Matches func(item T, typed string) bool
	// Name, if set, names an item in the place of the setting's Format.
	Name func(T) string
}

// A Declaration is a Setting of any T.
type Declaration[S any] interface {
	flag() Flag
	undoFlag() (UndoFlag, bool)
	field(*S) reflect.Value

	apply(*S, Layer) error
	remove(*S, Removals) error
	clone(*S)
	displace(from, added *S)
	add(to, part *S)
	subtract(from, part *S)
	copyIfLive(to, from *S)

	hasCap() bool
	parseCap(texts []string) (ceiling[S], error)

	items(*S) []Item
	meaning(Item) string
	rows(*S) []Row
}

// A Table declares every field of S.
type Table[S any] []Declaration[S]

// Undeclared names the fields of S that the table does not declare exactly once.
func (t Table[S]) Undeclared() []string {
	var s S
	var names []string
	all := reflect.ValueOf(&s).Elem()
	for _, field := range reflect.VisibleFields(all.Type()) {
		count := 0
		for _, d := range t {
			if d.field(&s).Equal(all.FieldByIndex(field.Index).Addr()) {
				count++
			}
		}
		if count != 1 && !field.Anonymous {
			names = append(names, field.Name)
		}
	}
	return names
}

func (d Setting[S, T]) field(s *S) reflect.Value {
	if d.List != nil {
		return reflect.ValueOf(d.List(s))
	}
	return reflect.ValueOf(d.Value(s))
}

// get returns a copy of a list. It returns a single value as a list of one, or of none if that value is zero.
func (d Setting[S, T]) get(s *S) []T {
	if d.List != nil {
		return slices.Clone(*d.List(s))
	}
	if reflect.ValueOf(d.Value(s)).Elem().IsZero() {
		return nil
	}
	return []T{*d.Value(s)}
}

// set is the reverse of get. A single value becomes the last of the values. A list is never left nil.
func (d Setting[S, T]) set(s *S, values []T) {
	if d.List != nil {
		*d.List(s) = append([]T{}, values...)
		return
	}
	var last T
	if len(values) > 0 {
		last = values[len(values)-1]
	}
	*d.Value(s) = last
}

func (d Setting[S, T]) format(value T) string {
	if d.Format != nil {
		return d.Format(value)
	}
	return fmt.Sprint(value)
}

// identity is the same for two values just if they are stored the same.
func identity[T any](value T) string {
	data, _ := json.Marshal(value) // Settings are plain data.
	return string(data)
}
