package config

import (
	"fmt"
	"regexp"

	"quoll/cli/internal/config/port"
)

// Check finds settings that are each fine, but not together.
func (s Spec) Check() error {
	if err := s.checkShares(); err != nil {
		return err
	}
	if err := port.Check(s.Publish); err != nil {
		return err
	}
	if err := s.checkVolumes(); err != nil {
		return err
	}
	if err := s.checkSecrets(); err != nil {
		return err
	}
	return s.CheckEnv(s.Env)
}

var (
	shortName  = nameForm{regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`), 63}
	imageName  = nameForm{regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.:/@-]*$`), 255}
	secretName = nameForm{regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`), 128}
)

// A nameForm has its length apart, since a pattern that counts is slow to compile, and every command compiles these.
type nameForm struct {
	pattern  *regexp.Regexp
	maxBytes int
}

func (f nameForm) matches(name string) bool {
	return len(name) <= f.maxBytes && f.pattern.MatchString(name)
}

const shortNameRule = "start with a letter or digit, and use up to 63 of those, '_', '.' and '-'"

func checkName(form nameForm, name, kind, rule string) error {
	if form.matches(name) {
		return nil
	}
	return fmt.Errorf("%q cannot name %s: %s", name, kind, rule)
}

// CheckVMName refuses what cannot name a VM.
func CheckVMName(name string) error { return checkName(shortName, name, "a VM", shortNameRule) }

// CheckVolumeName refuses what cannot name a volume.
func CheckVolumeName(name string) error { return checkName(shortName, name, "a volume", shortNameRule) }

// CheckSnapshotName refuses what cannot name a snapshot.
func CheckSnapshotName(name string) error {
	return checkName(shortName, name, "a snapshot", shortNameRule)
}

// CheckImageName refuses what cannot name an image.
func CheckImageName(name string) error {
	return checkName(imageName, name, "an image", "start with a letter or digit, and use up to 255 of those and _.:/@-")
}

// CheckSecretName refuses what cannot name a secret.
func CheckSecretName(name string) error {
	return checkName(secretName, name, "a secret", "use the name of a variable, such as API_KEY")
}
