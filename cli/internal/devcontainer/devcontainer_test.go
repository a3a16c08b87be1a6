package devcontainer

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const example = `// A comment.
{
	"name": "example",
	"build": {"dockerfile": "Dockerfile", "context": "..", "args": {"V": 3.10, "ON": true}, "cacheFrom": "x"},
	"features": {"r.test/features/go:1": { "version": "1" }, "r.test/features/docker-in-docker:2": {}},
	"forwardPorts": [3000, "localhost:80", "db:5432", 3000, 70000],
	"workspaceMount": "source=${localWorkspaceFolder},target=/src,type=bind",
	"containerEnv": {"A": "a"}, /* Another. */
	"remoteUser": "dev",
	"postCreateCommand": {"b": ["make", "all"], "a": "true"},
	"onCreateCommand": "",
	"initializeCommand": "touch x",
	"newProperty": 1,
}
// The end.`

func TestParse(t *testing.T) {
	for _, text := range []string{example, "\ufeff" + strings.ReplaceAll(example, "\n", "\r\n")} {
		file, err := Parse([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, File{
			Dockerfile: "Dockerfile",
			Context:    "..",
			Args:       map[string]string{"V": "3.10", "ON": "true"},
			Features:   map[string]json.RawMessage{"r.test/features/go:1": []byte(`{"version":"1"}`)},
			Docker:     true,
			Ports:      []uint16{3000, 80},
			MountPoint: "/src",
			Runtime: Runtime{
				ContainerEnv: map[string]string{"A": "a"},
				RemoteEnv:    map[string]string{},
				RemoteUser:   "dev",
				Commands:     []Command{{PostCreate, [][]string{{"/bin/sh", "-c", "true"}, {"make", "all"}}}},
				Ignored: []string{
					"build.cacheFrom: it is not supported",
					"the feature r.test/features/docker-in-docker:2: the VM gets --docker in its place",
					"the port db:5432: it is no port of the VM's own",
					"the port 70000: it is no port of the VM's own",
					"initializeCommand: it would run on your machine",
					"newProperty: Quoll does not know it",
				},
			},
		}, file)
	}
}

func TestWhatIsRefusedIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "not JSON",
		"{\n\"image\" 1}":                      "line 2",
		"[]":                                   "one JSON object",
		"null":                                 "neither image nor",
		"\xff\xfe{\x00}\x00":                   "UTF-16",
		`{"dockerComposeFile": "c.yml"}`:       "dockerComposeFile is not supported",
		`{"image": 1}`:                         "image must be a string",
		`{"build": {"args": []}}`:              "build.args must be an object",
		`{"image": "a", "onCreateCommand": 1}`: "onCreateCommand must be",
		`{"image": "a", "remoteEnv": {"A=B": "c"}}`: "cannot name a variable",
		strings.Repeat(" ", MaxSize+1):              "larger than 256 KiB",
		strings.Repeat("[", MaxSize):                "not JSON",
	} {
		_, err := Parse([]byte(text))
		assert.ErrorContains(t, err, want, "%.40s", text)
	}
}

func TestAFileLiesOverItsImagesLabel(t *testing.T) {
	label, err := ParseLabel(`[{"id": "f", "entrypoint": "start", "remoteUser": "first", "forwardPorts": [22]},
		{"remoteUser": "vscode", "remoteEnv": {"A": "image", "B": "image"}, "postCreateCommand": "image"}]`)
	require.NoError(t, err)
	file, err := Parse([]byte(`{"image": "a", "remoteEnv": {"A": "file"}, "postCreateCommand": ["file"]}`))
	require.NoError(t, err)
	merged := file.Over(label)
	assert.Equal(t, "vscode", merged.User())
	assert.Equal(t, map[string]string{"A": "file", "B": "image"}, merged.RemoteEnv)
	assert.Equal(t, []string{"forwardPorts: publish a port with -p"}, merged.Ignored)
	require.Len(t, merged.Commands, 3)
	assert.Equal(t, Command{PostCreate, [][]string{{"file"}}}, merged.Commands[2])
}

func TestVariablesNeverComeFromTheUsersEnvironment(t *testing.T) {
	t.Setenv("OWN", "made-up-value")
	v := &Variables{Workspace: "/w/p", Given: ByName([]string{"G=given"}), Container: ByName([]string{"P=/bin"})}
	r := Runtime{
		ContainerEnv: map[string]string{"OWN": "${localEnv:OWN}", "B": "${env:OWN:a:b} ${localEnv:G}", "EMPTY": ""},
		RemoteEnv: map[string]string{
			"P": "${containerEnv:P}:${containerWorkspaceFolderBasename} ${containerEnv:B} ${X}",
		},
	}
	assert.Equal(t, []string{"B=a:b given", "EMPTY=", "P=/bin:p a:b given ${X}"}, r.Env(v))
	assert.Equal(t, []string{"OWN"}, v.NotGiven)

	v.Expand(strings.Repeat("${containerEnv:P}", maxExpanded))
	assert.True(t, v.TooLong)
}

func TestACommandFailsIfAnyOfItsProgramsDoes(t *testing.T) {
	script := Command{Programs: [][]string{{"sh", "-c", "exit 3"}, {"echo", "other"}}}.Script(&Variables{})
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	output, err := cmd.Output()
	require.Error(t, err)
	assert.Equal(t, 3, cmd.ProcessState.ExitCode())
	assert.Equal(t, "other\n", string(output))
}

func TestAnArgumentStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune("a '\"\\$`;&*\n(é"))).Draw(t, "text")
		script := Command{Programs: [][]string{{"printf", "%s", text}}}.Script(&Variables{})
		output, err := exec.CommandContext(t.Context(), "sh", "-c", script).Output()
		require.NoError(t, err)
		require.Equal(t, text, string(output))
	})
}

func TestNoUnknownPropertyIsDroppedInSilence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := "x" + rapid.String().Draw(t, "name")
		text, err := json.Marshal(map[string]string{"image": "a", name: "value"})
		require.NoError(t, err)
		file, err := Parse(text)
		require.NoError(t, err)
		require.Equal(t, []string{name + ": Quoll does not know it"}, file.Ignored)
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(example))
	f.Add([]byte(`[{"remoteEnv": {"A": null}, "entrypoint": ["a"]}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		label, _ := ParseLabel(string(data)) // It may be no label.
		file, err := Parse(data)
		if err != nil {
			return
		}
		require.NotEqual(t, file.Image == "", file.Dockerfile == "")
		env := file.Over(label).Env(&Variables{Container: map[string]string{}})
		isBare := func(variable string) bool { return !strings.Contains(variable, "=") }
		require.False(t, slices.ContainsFunc(env, isBare), "a bare name would copy the user's own value")
	})
}
