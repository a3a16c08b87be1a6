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
	// expected says, by the line of its key, what a value of the wrong kind should have been.
	expected map[int]string
}

// scan fails only for a file that is over a limit. It stops at a syntax error, and so does the decoder.
func scan(name string, data []byte, document reflect.Type) (*outline, error) {
	o := &outline{data: data, document: document, line: 1, lines: map[string][]int{}, expected: map[int]string{}}
	var parser unstable.Parser
	parser.Reset(data)
	var table []string
	for parser.NextExpression() {
		node := parser.Expression()
		if node.Kind != unstable.KeyValue {
			table = nil
		}
		path, err := o.expression(table, node)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, o.line, err)
		}
		if node.Kind != unstable.KeyValue {
			table = path
		}
	}
	return o, nil
}

// expression notes a table's header, or a key with its value, and returns its full path.
func (o *outline) expression(table []string, node *unstable.Node) ([]string, error) {
	path, err := o.key(table, node)
	if err != nil {
		return nil, err
	}
	full := strings.Join(path, ".")
	o.lines[full] = append(o.lines[full], o.line)
	if node.Kind != unstable.KeyValue {
		return path, nil
	}
	return path, o.value(path, node.Value())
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
	kind, known := typeOfKey(o.document, path)
	if !known && o.unknown == nil {
		o.unknown = path
		o.unknownLine = o.line
	}
	if known && node.Kind == unstable.KeyValue && !fits(node.Value(), kind) {
		o.expected[o.line], _ = expected(kind)
	}
	return path, nil
}

func (o *outline) value(path []string, node *unstable.Node) error {
	if node.Kind != unstable.Array && node.Kind != unstable.InlineTable {
		return nil
	}
	for children := node.Children(); children.Next(); {
		if err := o.child(path, children.Node()); err != nil {
			return err
		}
	}
	return nil
}

// child notes an item of a list, or a key of an inline table.
func (o *outline) child(path []string, node *unstable.Node) error {
	if node.Kind != unstable.KeyValue {
		if err := o.count(); err != nil {
			return err
		}
		return o.value(path, node)
	}
	inner, err := o.key(path, node)
	if err != nil {
		return err
	}
	return o.value(inner, node.Value())
}

func (o *outline) count() error {
	o.entries++
	if o.entries > maxEntries {
		return fmt.Errorf("the file has more than %d keys and list items; remove some, or use wildcards", maxEntries)
	}
	return nil
}
