package tomlfile

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

const (
	// maxEntries bounds a file's keys and list items together. The decoder compares each key with
	// all before it, and settings do the same with the items of a list.
	maxEntries = 10_000
	// maxKeyLength and maxDepth keep a key's full name short, since one is built for every key.
	maxKeyLength = 256
	maxDepth     = 16
)

// An outline is what one pass over a file finds, in time that is proportional to its size.
type outline struct {
	data     []byte
	document reflect.Type

	// offset is that of the last key, and line is its line. Keys come in order.
	offset, line int
	entries      int

	lines map[string][]int
	// unknown is the first key that the document has no field for.
	unknown     []string
	unknownLine int
}

// scan fails only for a file that is over a limit. It stops at a syntax error, and so does the decoder.
func scan(name string, data []byte, document reflect.Type) (*outline, error) {
	o := &outline{data: data, document: document, line: 1, lines: map[string][]int{}}
	var parser unstable.Parser
	parser.Reset(data)
	var table []string
	for parser.NextExpression() {
		node := parser.Expression()
		if node.Kind != unstable.KeyValue {
			table = nil
		}
		path, err := o.key(table, node)
		if err == nil {
			full := strings.Join(path, ".")
			o.lines[full] = append(o.lines[full], o.line)
			if node.Kind == unstable.KeyValue {
				err = o.value(path, node.Value())
			} else {
				table = path
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, o.line, err)
		}
	}
	return o, nil
}

// key returns the full path of a node's key, which is in table.
func (o *outline) key(table []string, node *unstable.Node) ([]string, error) {
	path := slices.Clone(table)
	for parts := node.Key(); parts.Next(); {
		part := parts.Node()
		o.line += bytes.Count(o.data[o.offset:part.Raw.Offset], []byte("\n"))
		o.offset = int(part.Raw.Offset)
		if len(part.Data) > maxKeyLength {
			return nil, fmt.Errorf("a key is longer than %d bytes; shorten it", maxKeyLength)
		}
		if len(path) == maxDepth {
			return nil, fmt.Errorf("tables are nested more than %d deep; no setting needs that", maxDepth)
		}
		if err := o.count(); err != nil {
			return nil, err
		}
		path = append(path, string(part.Data))
	}
	if o.unknown == nil && !hasKey(o.document, path) {
		o.unknown, o.unknownLine = path, o.line
	}
	return path, nil
}

func (o *outline) value(path []string, node *unstable.Node) error {
	if node.Kind != unstable.Array && node.Kind != unstable.InlineTable {
		return nil
	}
	for children := node.Children(); children.Next(); {
		inner, child := path, children.Node()
		var err error
		if node.Kind == unstable.InlineTable {
			inner, err = o.key(path, child)
			child = child.Value()
		} else {
			err = o.count()
		}
		if err != nil {
			return err
		}
		if err := o.value(inner, child); err != nil {
			return err
		}
	}
	return nil
}

func (o *outline) count() error {
	o.entries++
	if o.entries > maxEntries {
		return fmt.Errorf("the file has more than %d keys and list items; remove some, or use wildcards", maxEntries)
	}
	return nil
}

// hasKey matches names as the decoder does, without regard to case.
func hasKey(table reflect.Type, path []string) bool {
	for _, name := range path {
		table = element(table)
		if table.Kind() == reflect.Map {
			table = table.Elem()
			continue
		}
		next, ok := keysOf(table)[strings.ToLower(name)]
		if !ok {
			return false
		}
		table = next
	}
	return true
}

// element returns what a list or a pointer holds.
func element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
