package renewal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"quoll/cli/internal/store"
	"quoll/internal/awskeys"
	"quoll/internal/hint"
	"quoll/internal/install"
)

// maxComplaint bounds what is repeated of the AWS library's error.
const maxComplaint = 500

// AWSKeys returns the present keys of one of the user's AWS profiles, as package awskeys encodes them. They are not
// stored. A program of its own finds them, as AWS's clients would.
func AWSKeys(ctx context.Context, home *store.Home, profile string) (string, error) {
	value, err := awsKeys(ctx, home, profile)
	if err != nil {
		return "", hint.Wrapf(fmt.Errorf("cannot get the keys of the AWS profile %s: %w", profile, err),
			"see whether `aws sts get-caller-identity --profile %s` works; SSO needs `aws sso login` first", profile)
	}
	return value, nil
}

func awsKeys(ctx context.Context, home *store.Home, profile string) (string, error) {
	installation, err := install.Find()
	if err != nil {
		return "", err
	}
	where, err := newSurroundings(home, os.Getenv("PATH"))
	if err != nil {
		return "", err
	}
	if err := where.check("~/.aws/config ~/.aws/credentials"); err != nil {
		return "", errors.New("a VM may have written your ~/.aws, which can name a program to run")
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	ask := func(question string) (string, error) {
		cmd := where.command(ctx, installation.Program("cli-awsprofile"), question, profile)
		endWithItsChildren(cmd)
		answer, err := output(cmd)
		if _, failed := errors.AsType[*exec.ExitError](err); failed && answer != "" {
			return "", fmt.Errorf("%.*s", maxComplaint, strings.TrimSpace(answer))
		}
		return strings.TrimSpace(answer), err
	}

	processes, err := ask("processes")
	if err != nil {
		return "", err
	}
	if err := where.check(processes); err != nil {
		return "", fmt.Errorf("its credential_process is not run: %w", err)
	}
	value, err := ask("keys")
	if err != nil {
		return "", err
	}
	_, err = awskeys.Decode(value)
	return value, err
}
