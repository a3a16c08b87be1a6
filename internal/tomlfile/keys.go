package tomlfile

import (
	"fmt"
	"reflect"
)

// A Key is one key of a file whose keys come from a table, and not from a struct's fields.
type Key struct {
	name string
	// kind is the type to decode into, and found gets what was decoded.
	kind  reflect.Type
	found func(reflect.Value)
}

// NewKey returns a key whose value is a T. If the file has the key, found is called with that value.
func NewKey[T any](name string, found func(T)) Key {
	return Key{name: name, kind: reflect.TypeFor[*T](), found: func(decoded reflect.Value) {
		if value, _ := reflect.TypeAssert[*T](decoded); value != nil {
			found(*value)
		}
	}}
}

// NewTable returns a key whose value is a table with those keys.
func NewTable(name string, keys ...Key) Key {
	fields := make([]reflect.StructField, len(keys))
	for i, key := range keys {
		tag := reflect.StructTag(fmt.Sprintf("toml:%q", key.name))
		fields[i] = reflect.StructField{Name: fmt.Sprint("Key", i), Type: key.kind, Tag: tag}
	}
	return Key{name: name, kind: reflect.StructOf(fields), found: func(decoded reflect.Value) {
		for i, key := range keys {
			key.found(decoded.Field(i))
		}
	}}
}

// DecodeKeys is Decode for a file that has those keys.
func DecodeKeys(name string, data []byte, keys ...Key) (File, error) {
	document := NewTable("", keys...)
	target := reflect.New(document.kind)
	file, err := decodeStrictly(name, data, target)
	if err != nil {
		return File{}, err
	}
	document.found(target.Elem())
	return file, nil
}
