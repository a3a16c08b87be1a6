package devcontainer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"quoll/internal/shellword"
)

// Runtime has the properties that an image's label and a feature can have too.
type Runtime struct {
	ContainerEnv, RemoteEnv   map[string]string
	ContainerUser, RemoteUser string

	// Commands are in the order in which those of one Hook run.
	Commands []Command

	// Ignored names each property that is not followed, and says why.
	Ignored []string
}

// A Hook is the property that a command came from, which says when it runs.
type Hook string

// The hooks. Only a feature has an Entrypoint.
const (
	OnCreate      Hook = "onCreateCommand"
	UpdateContent Hook = "updateContentCommand"
	PostCreate    Hook = "postCreateCommand"
	Entrypoint    Hook = "entrypoint"
	PostStart     Hook = "postStartCommand"
	PostAttach    Hook = "postAttachCommand"
)

var hooks = []Hook{OnCreate, UpdateContent, PostCreate, Entrypoint, PostStart, PostAttach}

// A Command is one or more programs with their arguments, which run at the same time.
type Command struct {
	Hook     Hook
	Programs [][]string
}

// descriptive are the properties that ask nothing of a VM, or nothing that it lacks.
var descriptive = []string{
	"$schema", "id", "name", "init", "privileged", "capAdd", "securityOpt", "updateRemoteUserUID", "waitFor",
}

const forEditors = "it is for an editor"

// reasons say why a property is not followed.
var reasons = map[string]string{
	"initializeCommand":    "it would run on your machine",
	"mounts":               "give the VM a folder with --share, or a volume with --volume",
	"runArgs":              "a VM takes no flags of Docker's",
	"appPort":              "publish a port with -p",
	"forwardPorts":         "publish a port with -p",
	"hostRequirements":     "size the VM with --cpus, --memory and --disk",
	"secrets":              "bind a key with --secret",
	"overrideCommand":      "the image's own command never runs",
	"shutdownAction":       "the VM stops when its last agent ends",
	"userEnvProbe":         "no shell's start-up files are read for the agent",
	"customizations":       forEditors,
	"extensions":           forEditors,
	"settings":             forEditors,
	"portsAttributes":      forEditors,
	"otherPortsAttributes": forEditors,
}

func (r *Runtime) ignore(what, why string) {
	if note := what + ": " + why; !slices.Contains(r.Ignored, note) {
		r.Ignored = append(r.Ignored, note)
	}
}

// read lays an object over what r has, and names all that is left in the object.
func (r *Runtime) read(d *decoder) {
	r.ContainerEnv = overlay(r.ContainerEnv, d, "containerEnv")
	r.RemoteEnv = overlay(r.RemoteEnv, d, "remoteEnv")
	r.ContainerUser = cmp.Or(d.text("containerUser"), r.ContainerUser)
	r.RemoteUser = cmp.Or(d.text("remoteUser"), r.RemoteUser)
	for _, hook := range hooks {
		found := take[programs](d, string(hook), "a string, a list of strings, or an object of those")
		if len(found) > 0 {
			r.Commands = append(r.Commands, Command{Hook: hook, Programs: found})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.properties)) {
		if !slices.Contains(descriptive, name) {
			r.ignore(name, cmp.Or(reasons[name], "Quoll does not know it"))
		}
	}
}

func overlay(env map[string]string, d *decoder, property string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, env)
	for name, value := range scalars(take[map[string]scalar](d, property, "an object of strings")) {
		if (name == "" || strings.Contains(name, "=")) && d.err == nil {
			d.err = fmt.Errorf("%s: %q cannot name a variable", property, name)
		}
		merged[name] = value
	}
	return merged
}

// programs is a command in any of its three forms.
type programs [][]string

// UnmarshalJSON implements json.Unmarshaler.
func (p *programs) UnmarshalJSON(data []byte) error {
	named := object{"": data}
	if bytes.HasPrefix(data, []byte("{")) {
		named = nil
		if err := json.Unmarshal(data, &named); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		var script string
		var args []string
		if json.Unmarshal(named[name], &script) != nil {
			if err := json.Unmarshal(named[name], &args); err != nil {
				return err
			}
		} else if strings.TrimSpace(script) != "" {
			args = []string{"/bin/sh", "-c", script}
		}
		if len(args) > 0 {
			*p = append(*p, args)
		}
	}
	return nil
}

// ParseLabel reads an image's devcontainer.metadata, which may be empty.
func ParseLabel(label string) (Runtime, error) {
	var r Runtime
	if strings.TrimSpace(label) == "" {
		return r, nil
	}
	plain, err := standardize([]byte(label))
	if err != nil {
		return r, err
	}
	entries := make([]object, 1)
	if json.Unmarshal(plain, &entries[0]) != nil && json.Unmarshal(plain, &entries) != nil {
		return r, errors.New("it must be an object, or a list of objects")
	}
	for _, entry := range entries {
		d := &decoder{properties: entry}
		r.read(d)
		if d.err != nil {
			return r, d.err
		}
	}
	return r, nil
}

// Over returns r laid over an image's.
func (r Runtime) Over(image Runtime) Runtime {
	merged := Runtime{
		ContainerEnv:  map[string]string{},
		RemoteEnv:     map[string]string{},
		ContainerUser: cmp.Or(r.ContainerUser, image.ContainerUser),
		RemoteUser:    cmp.Or(r.RemoteUser, image.RemoteUser),
		Commands:      slices.Concat(image.Commands, r.Commands),
		Ignored:       slices.Clone(r.Ignored),
	}
	for _, layer := range []Runtime{image, r} {
		maps.Copy(merged.ContainerEnv, layer.ContainerEnv)
		maps.Copy(merged.RemoteEnv, layer.RemoteEnv)
	}
	for _, note := range image.Ignored {
		if !slices.Contains(merged.Ignored, note) {
			merged.Ignored = append(merged.Ignored, note)
		}
	}
	return merged
}

// User returns who the agent is to be, or "" for the image's user.
func (r Runtime) User() string { return cmp.Or(r.RemoteUser, r.ContainerUser) }

// Script returns a shell script that runs the command, and fails if any of its programs does.
func (c Command) Script(v *Variables) string {
	var lines []string
	for _, args := range c.Programs {
		var words []string
		for _, arg := range args {
			words = append(words, shellword.Quote(v.Expand(arg)))
		}
		lines = append(lines, strings.Join(words, " "))
	}
	if len(lines) == 1 {
		return lines[0]
	}
	const waitForEach = `status=0; for job in $started; do wait "$job" || status=$?; done; exit "$status"`
	return "started=\n" + strings.Join(append(lines, waitForEach), ` & started="$started $!"`+"\n")
}
