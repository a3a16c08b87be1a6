package setting

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// An Item is one value that a user agrees to. Settings with the same items give a guest the same.
type Item struct {
	Key    Key    `json:"key"`
	Value  string `json:"value"`
	Detail string `json:"detail,omitempty"`
}

// Items lists each value that can be typed and is set in s.
func (t Table[S]) Items(s S) []Item {
	var all []Item
	for _, d := range t {
		all = append(all, d.items(&s)...)
	}
	return all
}

func (d Setting[S, T]) items(s *S) []Item {
	if d.Form == Derived {
		return nil
	}
	var items []Item
	for _, value := range d.get(s) {
		item := Item{Key: d.Key, Value: d.format(value)}
		if d.Detail != nil {
			item.Detail = d.Detail(value)
		}
		items = append(items, item)
	}
	return items
}

// Describe words an item as one line for the user.
func (t Table[S]) Describe(item Item) string {
	value := item.Value
	if strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r >= 0x7f || r == '"' }) {
		value = strconv.QuoteToASCII(value)
	}
	line := fmt.Sprintf("%s %s", item.Key, value)
	for _, d := range t {
		if meaning := d.meaning(item); meaning != "" {
			return line + ": " + meaning
		}
	}
	return line
}

func (d Setting[S, T]) meaning(item Item) string {
	if item.Key != d.Key || d.Meaning == nil {
		return ""
	}
	return d.Meaning(item)
}

// Means returns a Meaning that is the same for every value.
func Means(meaning string) func(Item) string {
	return func(Item) string { return meaning }
}

// A Row is a line of `quoll inspect`.
type Row struct {
	Key  Key
	Text string
}

// Rows returns a row for each value that is set in s. The items of a list of strings share one.
func (t Table[S]) Rows(s S) []Row {
	var all []Row
	for _, d := range t {
		all = append(all, d.rows(&s)...)
	}
	return all
}

func (d Setting[S, T]) rows(s *S) []Row {
	if d.Key == "" || d.NotInspected {
		return nil
	}
	word := d.format
	if d.Inspect != nil {
		word = d.Inspect
	}
	var texts []string
	for _, value := range d.get(s) {
		texts = append(texts, word(value))
	}
	if reflect.TypeFor[T]().Kind() == reflect.String && len(texts) > 0 {
		texts = []string{strings.Join(texts, " ")}
	}
	var rows []Row
	for _, text := range texts {
		rows = append(rows, Row{Key: d.Key, Text: text})
	}
	return rows
}
