// Each request and its response point at each other through shared_ptr, so every pair is lost
// when the handler returns.
// holder: none
#include <memory>
#include <string>

struct Response;
struct Request {
    std::string path;
    std::shared_ptr<Response> response;
};
struct Response {
    std::string body;
    std::shared_ptr<Request> request;
};

__attribute__((noinline)) static size_t handle(int number) {
    auto request = std::make_shared<Request>();
    request->path = "/downloads/archive/" + std::to_string(number);
    request->response = std::make_shared<Response>();
    request->response->request = request;
    request->response->body = std::string(300, '-') + request->path;
    return request->response->body.size();
}

int main() {
    size_t sent = 0;
    for (int number = 0; number < 2500; number++) sent += handle(number);
    return sent == 0;
}
