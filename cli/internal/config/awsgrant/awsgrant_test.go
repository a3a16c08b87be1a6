package awsgrant

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGrants(t *testing.T) {
	for _, c := range []struct{ text, profile, region string }{
		{"default@bedrock-runtime.eu-central-1.amazonaws.com", "default", "eu-central-1"},
		{" me@example.test@my-bucket-1.s3.us-gov-west-1.amazonaws.com ", "me@example.test", "us-gov-west-1"},
		{"dev@s3-ap-southeast-2.amazonaws.com", "dev", "ap-southeast-2"},
		{"dev@https://storage.test:9000", "dev", "us-east-1"},
	} {
		g, err := Parse(c.text)
		require.NoError(t, err, c.text)
		assert.Equal(t, c.profile, g.Profile)
		assert.Equal(t, c.region, Region([]Grant{g}))
		assert.True(t, g.Matches(c.profile) && g.Matches(g.String()), c.text)
	}
	for _, text := range []string{"", "default", "@s3.test", "-x@s3.test", "dev@*.s3.test", "dev@http://s3.test"} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
}
