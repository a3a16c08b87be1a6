package setting

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/internal/tomlfile"
)

// A Cap parses a setting's entry under [cap], and returns the test of a value against it.
type Cap[T any] func(texts []string) (allows func(T) bool, _ error)

// ListCap is a cap whose entries are of type E. It allows a value if within says so. An empty list is a cap too.
func ListCap[E, T any](parse func(string) (E, error), within func(entries []E, value T) bool) Cap[T] {
	return func(texts []string) (func(T) bool, error) {
		var entries []E
		var errs []error
		for _, text := range texts {
			entry, err := parse(text)
			entries = append(entries, entry)
			errs = append(errs, err)
		}
		return func(value T) bool { return within(entries, value) }, errors.Join(errs...)
	}
}

// AnyOf is a ListCap that allows a value if one of its entries does.
func AnyOf[E, T any](parse func(string) (E, error), allows func(entry E, value T) bool) Cap[T] {
	return ListCap(parse, func(entries []E, value T) bool {
		return slices.ContainsFunc(entries, func(entry E) bool { return allows(entry, value) })
	})
}

// AtMost is the cap of a Number.
func AtMost[T cmp.Ordered](parse func(string) (T, error)) Cap[T] {
	return AnyOf(parse, func(most, value T) bool { return value <= most })
}

// MayBeOn is the cap of a Switch. If it is false, the switch must be off.
func MayBeOn(texts []string) (func(bool) bool, error) {
	return func(on bool) bool { return !on || slices.Contains(texts, "true") }, nil
}

// A ceiling is one parsed cap.
type ceiling[S any] struct {
	key      Key
	refusals func(*S) []string
	fit      func(*S)
}

// Caps are the caps of one limits.toml. The zero Caps allows everything.
type Caps[S any] struct{ ceilings []ceiling[S] }

// A Refusal names a value that the cap with that key does not allow.
type Refusal struct {
	Key   Key
	Value string
}

// CapKeys returns the keys of [cap]. Decoding with them fills values.
func (t Table[S]) CapKeys(values Values) []tomlfile.Key {
	var keys []tomlfile.Key
	for _, d := range t {
		if !d.hasCap() {
			continue
		}
		flag := d.flag()
		if flag.Form != Number && flag.Form != Switch {
			flag.Form = TextList
		}
		keys = append(keys, fileKey(flag.Key, flag.Form, values))
	}
	return keys
}

func (d Setting[S, T]) hasCap() bool { return d.Cap != nil }

// ParseCaps checks what CapKeys has read from a file. Its error has a line for each mistake.
func (t Table[S]) ParseCaps(file tomlfile.File, values Values) (Caps[S], error) {
	var caps Caps[S]
	var errs []error
	for _, d := range t {
		flag := d.flag()
		texts, given := values[flag.Key]
		if !given || flag.Form == Number && texts[0] == "" {
			continue
		}
		parsed, err := d.parseCap(texts)
		caps.ceilings = append(caps.ceilings, parsed)
		for _, mistake := range unjoin(err) {
			errs = append(errs, fmt.Errorf("%s: %w", file.Where("cap."+string(flag.Key), 0), mistake))
		}
	}
	return caps, errors.Join(errs...)
}

func unjoin(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	if err != nil {
		return []error{err}
	}
	return nil
}

func (d Setting[S, T]) parseCap(texts []string) (ceiling[S], error) {
	allows, err := d.Cap(texts)
	refusals := func(s *S) []string {
		values := d.get(s)
		if d.Value != nil {
			values = []T{*d.Value(s)} // A zero value is judged too.
		}
		var refused []string
		for _, value := range slices.DeleteFunc(values, allows) {
			refused = append(refused, d.refusal(value))
		}
		return refused
	}
	fit := func(s *S) {
		if !d.DefaultFitsCap || len(texts) == 0 || allows(*d.Value(s)) {
			return
		}
		if first, err := d.Parse(Layer{}, texts[0]); err == nil {
			*d.Value(s) = first
		}
	}
	return ceiling[S]{key: d.Key, refusals: refusals, fit: fit}, err
}

func (d Setting[S, T]) refusal(value T) string {
	switch {
	case d.Refusal != nil:
		return d.Refusal(value)
	case d.Form == Switch:
		return "--" + string(d.Key)
	default:
		return strings.Join([]string{"--" + string(d.Key), d.format(value)}, " ")
	}
}

// Has reports whether that setting is capped.
func (c Caps[S]) Has(key Key) bool {
	return slices.ContainsFunc(c.ceilings, func(one ceiling[S]) bool { return one.key == key })
}

// Only returns the caps of those settings.
func (c Caps[S]) Only(keys ...Key) Caps[S] {
	others := func(one ceiling[S]) bool { return !slices.Contains(keys, one.key) }
	return Caps[S]{slices.DeleteFunc(slices.Clone(c.ceilings), others)}
}

// Refusals returns every value in s that its own cap does not allow.
func (c Caps[S]) Refusals(s S) []Refusal {
	var all []Refusal
	for _, one := range c.ceilings {
		for _, value := range one.refusals(&s) {
			all = append(all, Refusal{Key: one.key, Value: value})
		}
	}
	return all
}

// FitDefaults brings the settings that are declared with DefaultFitsCap within their caps.
func (c Caps[S]) FitDefaults(s *S) {
	for _, one := range c.ceilings {
		one.fit(s)
	}
}
