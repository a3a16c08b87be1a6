package system

import (
	"bytes"
	"errors"
	"log"
	"os"
)

const (
	gitConfigPath = runDir + "/gitconfig"
	npmConfigPath = runDir + "/npmrc"

	// Cargo reads this from any directory, after the files nearer to it. No variable can name another.
	cargoConfigPath = "/.cargo/config.toml"
)

// ConfigureGit puts settings after the image's and before any user's, and returns the variable that leads git to them.
func ConfigureGit(config string) ([]string, error) {
	if config == "" {
		return nil, nil
	}
	err := writeFile(gitConfigPath, []byte("[include]\n\tpath = /etc/gitconfig\n"+config))
	return []string{"GIT_CONFIG_SYSTEM=" + gitConfigPath}, err
}

// ConfigureNPM puts settings below any user's or project's, and returns the variable that leads npm to them.
func ConfigureNPM(config string) ([]string, error) {
	if config == "" {
		return nil, nil
	}
	err := writeFile(npmConfigPath, []byte(config))
	return []string{"NPM_CONFIG_GLOBALCONFIG=" + npmConfigPath}, err
}

// ConfigureCargo puts settings below any project's, or takes away those of an earlier boot.
// A file of the image's stays.
func ConfigureCargo(config string) {
	_, err := os.Lstat(cargoConfigPath)
	if err == nil && !wroteCargoConfig() {
		return
	}
	if config != "" {
		replaceFile(cargoConfigPath, startMark+config)
	} else if err := os.Remove(cargoConfigPath); err != nil && !errors.Is(err, os.ErrNotExist) {
		log.Print(err)
	}
}

func wroteCargoConfig() bool {
	text, err := os.ReadFile(cargoConfigPath)
	return err == nil && bytes.HasPrefix(text, []byte(startMark))
}
