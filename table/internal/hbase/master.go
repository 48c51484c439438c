package hbase

import (
	"context"
	"errors"
	"strings"

	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/heatsink/heatsink/table/internal/wire"
)

// Master makes a call to the master, and repeats it if need be.
func (c *Client) Master(ctx context.Context, method string, request, response proto.Message) error {
	return c.Retry(ctx, "", func() error {
		addr, err := c.server(ctx, masterNode)
		if err != nil {
			return err
		}
		return c.Send(ctx, addr, &Call{Service: masterService, Method: method, Request: request, Response: response})
	})
}

// Procedure starts one of the master's procedures and waits for its end. The
// request should have a nonce, by which the master knows a repeat.
func (c *Client) Procedure(ctx context.Context, method string, request proto.Message) error {
	var response emptypb.Empty
	if err := c.Master(ctx, method, request, &response); err != nil {
		return err
	}
	return c.Await(ctx, Extra(&response).Uint(1))
}

// Await waits for the end of a procedure.
func (c *Client) Await(ctx context.Context, id uint64) error {
	return Poll(ctx, func() (bool, error) {
		var result pb.GetProcedureResultResponse
		if err := c.Master(ctx, "getProcedureResult", &pb.GetProcedureResultRequest{ProcId: &id}, &result); err != nil {
			return false, err
		}
		if result.GetState() == pb.GetProcedureResultResponse_NOT_FOUND {
			return false, errors.New("the master has lost track of the operation")
		}
		if result.Exception != nil {
			e := result.Exception.GetGenericException()
			return true, NewException(e.GetClassName(), e.GetMessage())
		}
		return result.GetState() == pb.GetProcedureResultResponse_FINISHED, nil
	})
}

// TableName converts "table" or "namespace:table".
func TableName(name string) *pb.TableName {
	namespace, table, ok := strings.Cut(name, ":")
	if !ok {
		namespace, table = "default", name
	}
	return &pb.TableName{Namespace: []byte(namespace), Qualifier: []byte(table)}
}

// NameOf undoes [TableName], leaving out the default namespace.
func NameOf(name *pb.TableName) string {
	return strings.TrimPrefix(string(name.GetNamespace())+":"+string(name.GetQualifier()), "default:")
}

// With adds fields that gohbase's version of a message lacks.
func With[M proto.Message](m M, fields wire.Builder) M {
	m.ProtoReflect().SetUnknown([]byte(fields))
	return m
}

// Raw is a message that gohbase lacks altogether.
func Raw(fields wire.Builder) proto.Message { return With(new(emptypb.Empty), fields) }

// SendRaw is [Client.Send] for a call whose request and response gohbase both lacks.
func (c *Client) SendRaw(ctx context.Context, addr, service, method string, fields wire.Builder) (wire.Message, error) {
	call := &Call{Service: service, Method: method, Request: Raw(fields), Response: Raw(nil)}
	err := c.Send(ctx, addr, call)
	return Extra(call.Response), err
}

// Extra returns the fields that gohbase's version of a message lacks.
func Extra(m proto.Message) wire.Message {
	fields, _ := wire.Parse(m.ProtoReflect().GetUnknown()) // they parsed when they were received
	return fields
}

// Encode marshals a message to go inside a [Raw] one.
func Encode(m proto.Message) []byte {
	b, _ := proto.MarshalOptions{AllowPartial: true}.Marshal(m) // only a missing field could fail it
	return b
}
