package config

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config/setting"
)

// A setting with no line would take effect without the user's agreement.
func TestEverySettingOfAFileHasALine(t *testing.T) {
	noFileSets := []string{
		"Tools", // They follow from the image and from docker.
		"Command", "Entrypoint", "GitAuthor", "Never", "Withheld", "Tracked", "APIs",
		"File", // It follows from a share's path.
	}
	// These follow from the lines of a preset or a repository.
	noFileSets = append(noFileSets, "Mirrors", "StorageRules", "IgnoreCase", "LFSDownload", "GitPush")
	var fill func(reflect.Value) (leaves []reflect.Value)
	fill = func(v reflect.Value) (leaves []reflect.Value) {
		switch v.Kind() {
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			return fill(v.Index(0))
		case reflect.Struct:
			for i := range v.NumField() {
				name := v.Type().Field(i).Name
				isRepositorysGlob := v.Type() == reflect.TypeFor[Rule]() && name == "Branches"
				if !slices.Contains(noFileSets, name) && !isRepositorysGlob {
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
	part, err := NewLayer(setting.Values{KeyAllow: {"file.test"}, "memory": {"1G"}, "cpus": {"9"}}).Part()
	require.NoError(t, err)
	s := base.Plus(part)
	require.True(t, len(s.Allow) == 2 && s.MemoryBytes == 1<<30, s)
	s.CPUs = 11 // By a flag.
	assert.Equal(t, []string{"cpus"}, Differences(base, base.Plus(s.Minus(part))))
}

func TestEveryFieldIsDeclaredOnce(t *testing.T) {
	assert.Empty(t, Settings.Undeclared())
	assert.Equal(t, []string{"Shares"}, Settings[1:].Undeclared())
}

func TestWhatAFlagGaveCanBeRemoved(t *testing.T) {
	t.Setenv("COPIED", "made-up-value")
	given := setting.Values{
		"hide": {"./.env", "keys"}, KeyPrivate: {"target", "dist"}, "unprotect": {".vscode", ".envrc"},
		KeyEnv: {"A=1", "COPIED", "AB=2"},
	}
	s, err := Defaults().With(NewLayer(given))
	require.NoError(t, err)

	removals := setting.Removals{
		"hide": {"./.env"}, KeyPrivate: {" dist"}, "unprotect": {".vscode"}, KeyEnv: {"A", "COPIED"},
	}
	next, err := s.Updated(removals)
	require.NoError(t, err)
	assert.Equal(t, []string{"keys"}, next.Hide)
	assert.Equal(t, []string{"target"}, next.Private)
	assert.Equal(t, []string{".envrc"}, next.Unprotect)
	assert.Equal(t, []string{"AB=2"}, next.Env)
	assert.Equal(t, []string{"/.env", "keys"}, s.Hide, "the settings before it are as they were")

	_, err = s.Updated(setting.Removals{KeyEnv: {"COPIED=made-up-value"}})
	assert.EqualError(t, err, "--unenv names nothing that the VM has; it has A, COPIED, AB")
}

func TestALaterLayerCanSwitchOffAndEmpty(t *testing.T) {
	first := NewLayer(setting.Values{"ask": {"true"}, KeyEntrypoint: {"sh"}, KeyCommand: {"a", "a"}, "cpus": {"3"}})
	second := NewLayer(setting.Values{"ask": {"false"}, KeyEntrypoint: {""}, "cpus": {" "}})
	s, err := Defaults().With(first, second)
	require.NoError(t, err)
	assert.False(t, s.Ask)
	assert.Equal(t, new(""), s.Entrypoint)
	assert.Equal(t, []string{"a", "a"}, s.Command)
	assert.Equal(t, 3, s.CPUs)
}

func TestOnlyLiveSettingsReachARunningVM(t *testing.T) {
	stored, err := Defaults().With(NewLayer(setting.Values{
		KeyAllow: {"a.test"}, KeySecret: {"K@a.test"}, "publish": {"80"}, "ask": {"true"},
		"hide": {"a"}, "memory": {"1G"}, KeyEnv: {"A=1"},
	}))
	require.NoError(t, err)
	assert.Equal(t, []string{"memory_bytes", "env", "hide"}, Differences(Defaults().WithLive(stored), stored))
}
