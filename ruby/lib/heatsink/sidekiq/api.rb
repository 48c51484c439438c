# frozen_string_literal: true

require "json"
require "net/http"
require "openssl"

module Heatsink
  module Sidekiq
    # The server gave no usable answer. The request may still have taken effect.
    class Unavailable < StandardError; end

    # The server did not answer in time.
    class Silent < Unavailable; end

    # A server's HTTP API. Safe among threads and across fork.
    class API
      NETWORK_ERRORS = [IOError, SystemCallError, SocketError, OpenSSL::SSL::SSLError, Net::HTTPBadResponse].freeze
      private_constant :NETWORK_ERRORS

      def initialize(server, token, timeout)
        raise ArgumentError, "timeout must be a positive number of seconds" unless timeout.positive?

        @uri = parse(server.strip)
        @headers = { "Content-Type" => "application/json" }
        @headers["Authorization"] = "Bearer #{token.strip}" unless token.to_s.strip.empty?
        @timeouts = { open_timeout: timeout, read_timeout: timeout, write_timeout: timeout }
        @lock = Mutex.new
        @idle = {} # by process: a forked child must leave its parent's connections alone
      end

      # Every request is safe to repeat, so one whose connection breaks is sent once more.
      def post(path, body)
        attempts = 0
        begin
          read(with_connection { |http| http.post("#{@uri.path}/v1/jobs/#{path}", JSON.generate(body), @headers) })
        rescue Timeout::Error
          raise Silent, "#{@uri} did not answer in time"
        rescue *NETWORK_ERRORS => e
          retry if (attempts += 1) == 1
          raise Unavailable, "cannot reach #{@uri}: #{e.message}"
        end
      end

      private

      def parse(server)
        uri = URI((server.include?("://") ? server : "http://#{server}").chomp("/"))
        raise URI::InvalidURIError if !uri.is_a?(URI::HTTP) || uri.host.to_s.empty? || uri.userinfo || uri.query

        uri
      rescue URI::InvalidURIError
        raise ArgumentError, "server must look like http://HOST:PORT or https://HOST:PORT", cause: nil
      end

      def with_connection
        http = @lock.synchronize { @idle[Process.pid]&.pop }
        http ||= Net::HTTP.start(@uri.hostname, @uri.port, use_ssl: @uri.scheme == "https", **@timeouts)
        response = yield http
        @lock.synchronize { (@idle[Process.pid] ||= []).push(http) }
        response
      ensure
        http.finish if !response && http&.started?
      end

      def read(response)
        reply = response.is_a?(Net::HTTPNoContent) ? {} : JSON.parse(response.body.to_s)
        raise JSON::ParserError unless reply.is_a?(Hash)
        return reply if response.is_a?(Net::HTTPSuccess)

        raise Unavailable, "#{@uri} answered #{response.code}: #{reply["detail"]}"
      rescue JSON::ParserError
        raise Unavailable, "#{@uri} answered #{response.code}, and not like a Heatsink server"
      end
    end
  end
end
