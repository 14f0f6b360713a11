import { $, requestJson, withErrorToast } from "./common.js";

const { code, phoneName } = $("#join").elements;
const fillCode = () => (code.value = location.hash.slice(1));
fillCode();
addEventListener("hashchange", fillCode);
phoneName.value = navigator.userAgent.match(/iPhone|iPad|Android|Windows|Mac/)?.[0] ?? "Phone";

$("#join").onsubmit = withErrorToast(async () => {
  await requestJson("/api/join", { code: code.value, name: phoneName.value });
  location.replace("/");
});

$("#login").onsubmit = withErrorToast(async () => {
  await requestJson("/api/login", { token: $("#login input").value });
  location.replace("/");
});
