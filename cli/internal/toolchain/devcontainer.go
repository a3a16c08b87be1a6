package toolchain

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/devcontainer"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/imagestore"
	"quoll/cli/internal/vm"
	"quoll/internal/ipc/agentwire"
)

// A Use is one VM's use of a dev container.
type Use struct {
	// Settings are those that the VM is to have, but for the dev container's own.
	Settings config.Spec

	// Flags are what the user has typed.
	Flags setting.Values

	// Place is where the VM has the project's directory, or "" if it is new. Ports are those that it publishes.
	Place string
	Ports []config.Port

	// Update pulls and builds the image again.
	Update bool
}

// A DevContainer is a Source whose image is stored.
type DevContainer struct {
	// Settings are a part, to be laid under those of quoll.toml.
	Settings config.Spec

	// Place is where the VM is to have the project's directory.
	Place string

	steps []step
}

// Open asks the user to agree to a project's dev container, gets its image, and says what it does not follow.
func Open(ctx context.Context, m vm.Manager, dir string, use Use) (DevContainer, error) {
	s, err := ReadSource(dir)
	if err != nil {
		return DevContainer{}, err
	}
	//guard:devcontainer-trust
	if err := s.Trust(ctx, m, false); err != nil {
		return DevContainer{}, err
	}
	c := DevContainer{Place: cmp.Or(use.Place, s.placeForNewVM())}
	v := s.variables(c.Place, use.Settings.Env)
	image, err := s.image(ctx, m, use, v)
	if err != nil {
		return c, err
	}
	label, err := devcontainer.ParseLabel(image.Config.DevContainer)
	if err != nil {
		return c, fmt.Errorf("the label devcontainer.metadata of %s: %w", image.Name, err)
	}
	runtime := s.Over(label)
	if c.Settings, err = s.settings(image, runtime, use, v); err != nil {
		return c, fmt.Errorf("%s: %w", s.name, err)
	}
	for _, command := range runtime.Commands {
		c.steps = append(c.steps, step{Hook: command.Hook, Script: command.Script(v)})
	}
	if v.TooLong {
		return c, fmt.Errorf("%s: its variables make a text of over 128 KiB", s.name)
	}
	s.sayIgnored(slices.Concat(runtime.Ignored, s.unmet(v, c.Place)))
	return c, nil
}

func (s *Source) settings(
	image imagestore.Image, runtime devcontainer.Runtime, use Use, v *devcontainer.Variables,
) (config.Spec, error) {
	v.Container = devcontainer.ByName(append([]string{"PATH=" + agentwire.DefaultPath}, image.Config.Env...))
	values := setting.Values{
		config.KeyImage: {image.Name},
		config.KeyEnv:   runtime.Env(v), // Each has a value, so none is copied from the user's own.
		"user":          {v.Expand(runtime.User())},
	}
	if v.Workspace != v.Project {
		values["workdir"] = []string{v.Workspace}
	}
	if s.Docker {
		values[config.KeyDocker] = []string{"true"}
	}
	for _, port := range s.Ports {
		if !slices.ContainsFunc(use.Settings.Publish, func(given config.Port) bool { return given.Guest == port }) {
			values[config.KeyPublish] = append(values[config.KeyPublish], forward(port, use.Ports))
		}
	}
	return config.NewLayer(values).Part()
}

// forward publishes a port under its own number, or under any if that is taken. A VM keeps the choice that it has made.
func forward(port uint16, published []config.Port) string {
	for _, old := range published {
		if old.Guest == port {
			return fmt.Sprintf("%d:%d", old.Host, port)
		}
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return fmt.Sprint("0:", port)
	}
	_ = listener.Close() // It was only a trial.
	return fmt.Sprint(port)
}

// unmet names what the file has asked for and this VM does not give it.
func (s *Source) unmet(v *devcontainer.Variables, place string) (ignored []string) {
	for _, name := range v.NotGiven {
		const note = "${localEnv:%s}: to pass your value, add -e %[1]s, or for a key --secret"
		ignored = append(ignored, fmt.Sprintf(note, name))
	}
	if place != s.mountPoint() {
		why := "the rest of the repository would not fit there"
		if place != s.placeForNewVM() {
			why = "this VM was made with the project at " + place
		}
		ignored = append(ignored, fmt.Sprintf("the folder %s: %s", s.mountPoint(), why))
	}
	return ignored
}

// SayIgnored names the properties of the file that Quoll does not follow.
func (s *Source) SayIgnored() { s.sayIgnored(s.Ignored) }

func (s *Source) sayIgnored(notes []string) {
	if len(notes) == 0 {
		return
	}
	message := "Quoll does not follow these parts of the dev container:"
	for _, note := range notes {
		message += "\n" + report.Escape(note)
	}
	report.Say(message)
}
