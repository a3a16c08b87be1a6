package config

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A setting with no line would take effect without the user's agreement.
func TestEverySettingOfAFileHasALine(t *testing.T) {
	noFileSets := []string{"Command", "Entrypoint", "GitAuthor", "Never", "Withheld", "Tracked", "APIs"}
	noFileSets = append(noFileSets, "Mirrors", "StorageRules", "IgnoreCase", "LFSDownload") // They follow from the lines of a preset or a repository.
	var fill func(reflect.Value) (leaves []reflect.Value)
	fill = func(v reflect.Value) (leaves []reflect.Value) {
		switch v.Kind() {
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			return fill(v.Index(0))
		case reflect.Struct:
			for i := range v.NumField() {
				if !slices.Contains(noFileSets, v.Type().Field(i).Name) {
					leaves = append(leaves, fill(v.Field(i))...)
				}
			}
			return leaves
		default:
			return []reflect.Value{v}
		}
	}
	var s Spec
	for _, leaf := range fill(reflect.ValueOf(&s).Elem()) {
		before := s.Lines()
		switch {
		case leaf.Kind() == reflect.String:
			leaf.SetString("udp")
		case leaf.Kind() == reflect.Bool:
			leaf.SetBool(true)
		default:
			leaf.Set(reflect.ValueOf(7).Convert(leaf.Type()))
		}
		assert.NotEqual(t, before, s.Lines(), "%+v", s)
	}
}

func TestAPartCanBeTakenBack(t *testing.T) {
	base := Defaults()
	base.Allow = []string{"own.test"}
	part, err := Layer{Allow: []string{"file.test"}, Memory: Value{"1G"}, CPUs: Value{"9"}}.Part()
	require.NoError(t, err)
	s := base.Plus(part)
	require.True(t, len(s.Allow) == 2 && s.MemoryBytes == 1<<30, s)
	s.CPUs = 11 // By a flag.
	assert.Equal(t, []string{"cpus"}, Differences(base, base.Plus(s.Minus(part))))
}
