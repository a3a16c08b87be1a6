package devcontainer

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// maxExpanded bounds a text whose variables have been replaced, as Linux bounds one argument.
const maxExpanded = 128 << 10

// Variables replace each ${NAME} that the specification defines. Any other is left for a shell.
type Variables struct {
	// Project is the project's folder in the guest, which is also what a container there can mount.
	// ProjectName is the last part of its path on the host.
	Project, ProjectName string

	Workspace string
	ID        string

	// Given are the variables that the user has given the VM. They take the place of the user's own environment.
	Given map[string]string

	// Container is the image's environment, with containerEnv over it.
	Container map[string]string

	// NotGiven collects the names that ${localEnv} has asked for in vain. TooLong says that a text was cut.
	NotGiven []string
	TooLong  bool
}

var variable = regexp.MustCompile(`\$\{[^{}]*\}`)

// Expand replaces the variables in a text.
func (v *Variables) Expand(text string) string {
	added := 0
	return variable.ReplaceAllStringFunc(text, func(written string) string {
		value, isKnown := v.lookUp(written[2 : len(written)-1])
		if !isKnown {
			return written
		}
		added += len(value)
		if added > maxExpanded {
			v.TooLong = true
			return ""
		}
		return value
	})
}

func (v *Variables) lookUp(expression string) (value string, isKnown bool) {
	kind, argument, _ := strings.Cut(expression, ":")
	name, fallback, _ := strings.Cut(argument, ":")
	switch kind {
	case "localEnv", "env":
		if value, isGiven := v.Given[name]; isGiven {
			return value, true
		}
		if !slices.Contains(v.NotGiven, name) {
			v.NotGiven = append(v.NotGiven, name)
		}
		return fallback, true
	case "containerEnv":
		if value, isSet := v.Container[name]; isSet {
			return value, true
		}
		return fallback, true
	case "localWorkspaceFolder":
		return v.Project, true
	case "localWorkspaceFolderBasename":
		return v.ProjectName, true
	case "containerWorkspaceFolder":
		return v.Workspace, true
	case "containerWorkspaceFolderBasename":
		return path.Base(v.Workspace), true
	case "devcontainerId":
		return v.ID, true
	default:
		return "", false
	}
}

// Pairs returns K=V for each entry, in order. It leaves out one that only asks for a variable which was not given, so
// that the name stays free for a secret's placeholder.
func (v *Variables) Pairs(entries map[string]string) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if value := v.Expand(entries[name]); value != "" || entries[name] == "" {
			pairs = append(pairs, name+"="+value)
		}
	}
	return pairs
}

// Env returns the variables that an agent gets. It adds containerEnv to v.Container.
func (r Runtime) Env(v *Variables) (env []string) {
	merged := ByName(v.Pairs(r.ContainerEnv))
	maps.Copy(v.Container, merged)
	maps.Copy(merged, ByName(v.Pairs(r.RemoteEnv)))
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		env = append(env, name+"="+merged[name])
	}
	return env
}

// ByName turns K=V pairs into a map. The last of a name counts.
func ByName(pairs []string) map[string]string {
	values := map[string]string{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}
