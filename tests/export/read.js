// node read.js FILE TIME...: opens a GLB or BVH file in three.js, and prints what lies where at each time, as JSON.
import { readFileSync } from "node:fs";
import validator from "gltf-validator";
import * as THREE from "three";
import { BVHLoader } from "three/addons/loaders/BVHLoader.js";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";

const VERTEX_STRIDE = 10;
const [file, ...times] = process.argv.slice(2);
const bytes = new Uint8Array(readFileSync(file));
const report = {};

let root, clip;
if (file.endsWith(".glb")) {
  report.issues = (await validator.validateBytes(bytes)).issues;
  const gltf = await new GLTFLoader().parseAsync(bytes.buffer, "");
  [root, clip] = [gltf.scene, gltf.animations[0]];
} else {
  const bvh = new BVHLoader().parse(new TextDecoder().decode(bytes));
  [root, clip] = [new THREE.Group().add(bvh.skeleton.bones[0]), bvh.clip];
}
report.duration = clip?.duration ?? null;

const mixer = new THREE.AnimationMixer(root);
report.poses = times.map((time) => {
  if (clip) {
    const action = mixer.clipAction(clip).reset().setLoop(THREE.LoopOnce).play();
    action.clampWhenFinished = true;
    mixer.setTime(Number(time));
  }
  root.updateMatrixWorld(true);
  const pose = { joints: {}, vertices: {}, cameras: {} };
  root.traverse((node) => {
    if (node.isBone) pose.joints[node.name] = node.getWorldPosition(new THREE.Vector3()).toArray();
    if (node.isCamera) {
      pose.cameras[node.name] = node.projectionMatrix.clone().multiply(node.matrixWorldInverse).transpose().toArray();
    }
    if (node.isSkinnedMesh) {
      const length = Math.ceil(node.geometry.attributes.position.count / VERTEX_STRIDE);
      pose.vertices[node.name] = Array.from({ length }, (_, index) =>
        node.localToWorld(node.getVertexPosition(index * VERTEX_STRIDE, new THREE.Vector3())).toArray(),
      );
    }
  });
  return pose;
});
console.log(JSON.stringify(report));
