package configure

import (
	"context"

	"quoll/cli/internal/config"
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
	trusted, err := m.Trusted(dir)
	if err != nil {
		return config.Spec{}, err
	}
	changes := project.Compare(trusted, file.Items())
	if len(changes) == 0 {
		return file.Spec, nil
	}

	message := project.FileName + " changes what an agent here can do, and an agent may have written it:"
	for _, change := range changes {
		message += "\n" + report.Escape(change)
	}
	report.Say(message)
	if !agreed {
		if err := askToTrust(ctx); err != nil {
			return config.Spec{}, err
		}
	}
	return file.Spec, m.SetTrusted(dir, file.Items())
}

func askToTrust(ctx context.Context) error {
	if !prompt.Possible() {
		return hint.New("you have not agreed to that, and there is no terminal on which to ask",
			"run `quoll trust` in this folder, or `quoll trust --yes`")
	}
	if !prompt.Yes(ctx, "Do you agree?") {
		return hint.New("nothing has changed", "edit "+project.FileName+", or agree with `quoll trust`")
	}
	return nil
}
