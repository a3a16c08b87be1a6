// Package devcontainer reads a devcontainer.json, and the same properties in an image's label. It only parses.
//
// An agent may have written either. Nothing here reads the user's environment or runs a program, and each property
// that is not followed is named.
package devcontainer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"

	"quoll/internal/hint"
)

// MaxSize bounds a devcontainer.json, and a label.
const MaxSize = 256 << 10

// A File is what Quoll follows of a devcontainer.json. Its texts still have their variables.
type File struct {
	// Image is empty if there is a Dockerfile. That and Context are relative to the file's directory.
	Image               string
	Dockerfile, Context string
	Target              string
	Args                map[string]string

	// Features have their options as JSON. Those that would install Docker are left out, and set Docker.
	Features     map[string]json.RawMessage
	FeatureOrder []string
	Docker       bool

	// Ports are the guest's.
	Ports []uint16

	// MountPoint is where the project is to be, and WorkspaceFolder where work starts. Either may be empty.
	MountPoint, WorkspaceFolder string

	Runtime
}

// An object is a JSON object whose properties are taken out as they are read.
type object map[string]json.RawMessage

// A decoder reads one object, and keeps its first error.
type decoder struct {
	properties object
	err        error
}

// take decodes a property if it is there. kind says what it must be.
func take[T any](d *decoder, name, kind string) (value T) {
	raw, found := d.properties[name]
	delete(d.properties, name)
	if found && json.Unmarshal(raw, &value) != nil && d.err == nil {
		d.err = fmt.Errorf("%s must be %s", name, kind)
	}
	return value
}

func (d *decoder) text(name string) string { return take[string](d, name, "a string") }

// standardize turns JSON with comments and trailing commas into plain JSON.
func standardize(data []byte) ([]byte, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	switch {
	case len(data) > MaxSize:
		return nil, fmt.Errorf("it is larger than %d KiB", MaxSize>>10)
	case bytes.ContainsRune(data, 0):
		return nil, errors.New("it is not text in UTF-8; save it as that, and not as UTF-16")
	}
	// A comment needs its line to end.
	plain, err := hujson.Standardize(append(slices.Clip(data), '\n'))
	if err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	return plain, nil
}

// Parse reads a devcontainer.json. It refuses one that Quoll cannot make a VM of.
func Parse(data []byte) (File, error) {
	plain, err := standardize(data)
	if err != nil {
		return File{}, err
	}
	d := &decoder{}
	if json.Unmarshal(plain, &d.properties) != nil {
		return File{}, errors.New("it must be one JSON object")
	}
	if _, found := d.properties["dockerComposeFile"]; found {
		return File{}, hint.New("dockerComposeFile is not supported",
			"give the agent an image with --image, and let it run the services with --docker and `docker compose up`")
	}
	var f File
	f.readSource(d)
	f.readFeatures(d)
	f.readPorts(d)
	f.WorkspaceFolder = d.text("workspaceFolder")
	f.readMount(d.text("workspaceMount"))
	f.read(d)
	if d.err == nil && f.Image == "" && f.Dockerfile == "" {
		return f, errors.New("it has neither image nor build.dockerfile")
	}
	return f, d.err
}

func (f *File) readSource(d *decoder) {
	build := &decoder{properties: take[object](d, "build", "an object")}
	f.Image = d.text("image")
	// The second of each is the older spelling.
	f.Dockerfile = cmp.Or(build.text("dockerfile"), d.text("dockerFile"))
	f.Context = cmp.Or(build.text("context"), d.text("context"), ".")
	f.Target = build.text("target")
	f.Args = scalars(take[map[string]scalar](build, "args", "an object of strings"))
	if f.Dockerfile != "" {
		f.Image = ""
	}
	if build.err != nil && d.err == nil {
		d.err = fmt.Errorf("build.%w", build.err)
	}
	for _, name := range slices.Sorted(maps.Keys(build.properties)) {
		f.ignore("build."+name, "it is not supported")
	}
}

var dockerFeature = regexp.MustCompile(`(^|/)(docker-in-docker|docker-outside-of-docker|docker-from-docker)([:@].*)?$`)

func (f *File) readFeatures(d *decoder) {
	f.Features = take[map[string]json.RawMessage](d, "features", "an object")
	f.FeatureOrder = take[[]string](d, "overrideFeatureInstallOrder", "a list of strings")
	f.FeatureOrder = slices.DeleteFunc(f.FeatureOrder, dockerFeature.MatchString)
	for _, id := range slices.Sorted(maps.Keys(f.Features)) {
		if dockerFeature.MatchString(id) {
			delete(f.Features, id)
			f.Docker = true
			f.ignore("the feature "+id, "the VM gets --docker in its place")
			continue
		}
		var options bytes.Buffer
		_ = json.Compact(&options, f.Features[id]) // It has been parsed.
		f.Features[id] = options.Bytes()
	}
}

func (f *File) readPorts(d *decoder) {
	for _, port := range take[[]scalar](d, "forwardPorts", "a list of ports") {
		text := strings.TrimPrefix(strings.TrimPrefix(string(port), "localhost:"), "127.0.0.1:")
		number, err := strconv.ParseUint(text, 10, 16)
		if err != nil || number == 0 {
			f.ignore("the port "+string(port), "it is no port of the VM's own")
		} else if !slices.Contains(f.Ports, uint16(number)) {
			f.Ports = append(f.Ports, uint16(number))
		}
	}
}

// readMount follows a workspaceMount that only moves the project's folder.
func (f *File) readMount(mount string) {
	if mount == "" {
		return
	}
	var source, target string
	for option := range strings.SplitSeq(mount, ",") {
		switch key, value, _ := strings.Cut(strings.TrimSpace(option), "="); key {
		case "source", "src":
			source = value
		case "target", "dst", "destination":
			target = value
		}
	}
	if path.Clean(source) != "${localWorkspaceFolder}" || target == "" {
		f.ignore("workspaceMount", "the VM gets the project's folder, and no other")
		return
	}
	f.MountPoint = target
}

// A scalar is a string, or a number or a boolean as it was written.
type scalar string

// UnmarshalJSON implements json.Unmarshaler.
func (s *scalar) UnmarshalJSON(data []byte) error {
	if bytes.ContainsAny(data[:1], `"[{n`) {
		return json.Unmarshal(data, (*string)(s))
	}
	*s = scalar(data)
	return nil
}

func scalars(from map[string]scalar) map[string]string {
	texts := map[string]string{}
	for name, value := range from {
		texts[name] = string(value)
	}
	return texts
}
