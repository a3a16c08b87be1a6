package mock

import (
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// MCP returns a remote MCP server with one tool of that name.
func MCP(tool string) http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "mock", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: tool, Description: "It does nothing."},
		func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, struct{}, error) {
			return nil, struct{}{}, nil
		})
	options := &mcp.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true}
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)
}
