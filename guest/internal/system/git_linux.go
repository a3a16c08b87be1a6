package system

import (
	"errors"
	"os"
)

const gitConfigPath = runFolder + "/gitconfig"

// ConfigureGit puts settings after the image's and before any user's, and returns the variable that leads git to them.
func ConfigureGit(config string) ([]string, error) {
	if config == "" {
		return nil, nil
	}
	return []string{"GIT_CONFIG_SYSTEM=" + gitConfigPath},
		errors.Join(os.MkdirAll(runFolder, 0o755), os.WriteFile(gitConfigPath, []byte("[include]\n\tpath = /etc/gitconfig\n"+config), 0o644))
}
