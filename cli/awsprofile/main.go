// Command awsprofile reads one of the user's AWS profiles with AWS's own library, which is too large to be a part of
// the quoll command. It trusts the user's AWS settings, and sees nothing of a guest.
//
//	awsprofile processes PROFILE   prints each credential_process that the profile may run
//	awsprofile keys PROFILE        prints its keys
//
// If it fails, it prints why on stdout, and exits with 1.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"quoll/internal/awskeys"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) != 2 {
		return errors.New("this program is run by quoll, for --aws")
	}
	question, name := args[0], args[1]
	profile, err := config.LoadSharedConfigProfile(ctx, name, useNamedFiles)
	if _, isMissing := errors.AsType[config.SharedConfigProfileNotExistError](err); isMissing {
		return errors.New("neither ~/.aws/config nor ~/.aws/credentials has that profile")
	}
	if err != nil {
		return err
	}
	if question == "keys" {
		return printKeys(ctx, profile)
	}
	for source := &profile; source != nil; source = source.Source {
		fmt.Println(source.CredentialProcess)
	}
	return nil
}

func useNamedFiles(options *config.LoadSharedConfigOptions) {
	if file := os.Getenv("AWS_CONFIG_FILE"); file != "" {
		options.ConfigFiles = []string{file}
	}
	if file := os.Getenv("AWS_SHARED_CREDENTIALS_FILE"); file != "" {
		options.CredentialsFiles = []string{file}
	}
}

// metadataService is on only for a profile that asks for it. The library would otherwise give a profile that has no
// keys those of this machine's own role.
func metadataService(profile config.SharedConfig) imds.ClientEnableState {
	for source := &profile; source != nil; source = source.Source {
		if source.CredentialSource == "Ec2InstanceMetadata" {
			return imds.ClientEnabled
		}
	}
	return imds.ClientDisabled
}

func printKeys(ctx context.Context, profile config.SharedConfig) error {
	loaded, err := config.LoadDefaultConfig(ctx,
		config.WithSharedConfigProfile(profile.Profile),
		config.WithDefaultRegion("us-east-1"),
		config.WithEC2IMDSClientEnableState(metadataService(profile)))
	if err != nil {
		return err
	}
	found, err := loaded.Credentials.Retrieve(ctx)
	if _, isProcess := errors.AsType[*processcreds.ProviderError](err); isProcess {
		return errors.New("its credential_process has failed") // The library's error can quote what that printed.
	}
	if err != nil {
		return err
	}
	keys := awskeys.Keys{ID: found.AccessKeyID, Secret: found.SecretAccessKey, SessionToken: found.SessionToken}
	if found.CanExpire {
		keys.Expires = found.Expires
	}
	_, err = fmt.Println(keys.Encode())
	return err
}
