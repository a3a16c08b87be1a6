package configure

import (
	"context"
	"fmt"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/project"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

// TrustedProject returns the settings of a directory's quoll.toml, once the user has agreed to what has changed in it.
// They are the very settings that were shown: nothing is read again after that. With agreed, it does not ask.
func TrustedProject(ctx context.Context, m vm.Manager, dir string, agreed bool) (config.Spec, error) {
	file, err := project.Read(dir)
	if err != nil {
		return config.Spec{}, err
	}
	expander := NewExpander(m, file.Spec, "")
	expander.presets.Image = nil // No image that the file names is fetched or booted before the user agrees.
	file.Spec, err = expander.Settings(ctx, file.Spec)
	if err != nil {
		return config.Spec{}, err
	}
	subject := Subject{Key: dir, File: project.FileName, Command: "quoll trust"}
	if err := Trust(ctx, m, subject, file.Items(), agreed); err != nil {
		return config.Spec{}, err
	}
	return file.Spec, nil
}

// A Subject is a file of a project's that the user must agree to.
type Subject struct {
	// Key names the record of what they have agreed to, and Command is how they agree.
	Key, File, Command string
}

// Trust shows how the items differ from those that the user has agreed to, and fails unless they agree to that too.
// With agreed, it does not ask.
func Trust(ctx context.Context, m vm.Manager, subject Subject, items []setting.Item, agreed bool) error {
	trusted, err := m.Trusted(subject.Key)
	if err != nil {
		return err
	}
	changes := project.Compare(trusted, items)
	if len(changes) == 0 {
		return nil
	}
	message := report.Escape(subject.File) + " changes what an agent here can do, and an agent may have written it:"
	for _, change := range changes {
		message += "\n" + report.Escape(change)
	}
	report.Say(message)
	if !agreed {
		if err := subject.ask(ctx); err != nil {
			return err
		}
	}
	return m.SetTrusted(subject.Key, items)
}

func (s Subject) ask(ctx context.Context) error {
	if !prompt.Possible() {
		return hint.New("you have not agreed to that, and there is no terminal on which to ask",
			fmt.Sprintf("run `%s` in this folder, or `%[1]s --yes`", s.Command))
	}
	if !prompt.Yes(ctx, "Do you agree?") {
		return hint.New("nothing has changed", fmt.Sprintf("edit %s, or agree with `%s`", s.File, s.Command))
	}
	return nil
}
