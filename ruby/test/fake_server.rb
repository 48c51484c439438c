# frozen_string_literal: true

require "json"
require "socket"

# An HTTP server that misbehaves to order. Its block gets each request's path and
# body, and returns a reply, a [status, text] pair, :hang_up or :silence.
class FakeServer
  Request = Struct.new(:path, :headers, :body, :port)

  attr_reader :requests

  def initialize(&answer)
    @answer = answer
    @requests = []
    @listener = TCPServer.new("127.0.0.1", 0)
    @threads = []
    @threads << Thread.new { loop { @threads << Thread.new(@listener.accept) { |socket| serve(socket) } } }
  end

  def url = "http://127.0.0.1:#{@listener.addr[1]}"

  def paths = requests.map(&:path)

  def close
    @threads.each { |thread| thread.kill.join }
    @listener.close
  end

  private

  def serve(socket)
    while (headers = socket.gets("\r\n\r\n"))
      body = JSON.parse(socket.read(Integer(headers[/^content-length: (\d+)/i, 1])))
      requests << (request = Request.new(headers[%r{/v1/jobs/(\S+)}, 1], headers, body, socket.peeraddr[1]))
      break if (reply = @answer.call(request.path, body)) == :hang_up

      write(socket, reply) unless reply == :silence
    end
  rescue Errno::ECONNRESET, Errno::EPIPE
    nil # the client gave up on a request
  ensure
    socket.close
  end

  def write(socket, reply)
    status, text = reply.is_a?(Hash) ? [200, JSON.generate(reply)] : reply
    socket.write("HTTP/1.1 #{status} \r\nContent-Length: #{text.bytesize}\r\n\r\n#{text}")
  end
end
